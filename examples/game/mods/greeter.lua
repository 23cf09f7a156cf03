-- A mod that behaves. It runs after the other two, on the same worker.

print("greeter: welcome aboard")
