-- A mod that behaves. It runs after the others, on the same worker.

print("greeter: welcome aboard")
