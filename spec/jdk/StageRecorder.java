import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.stream.Collectors;

/**
 * Usage: java StageRecorder.java SEED COUNT. Writes random scenarios of CompletableFuture, one line
 * of JSON each: a list of steps, each with the outcome of every future after it. stages.lua replays
 * them.
 */
public class StageRecorder {
  static final String[] CALLS = {"promise", "promise", "thenApply", "thenCompose", "thenCombine",
      "handle", "whenComplete", "exceptionally", "complete", "complete", "fail", "cancel"};

  final List<CompletableFuture<Integer>> futures = new ArrayList<>();
  final List<Integer> promises = new ArrayList<>();

  /** What a stage's function returns, unless it is to raise. */
  static int result(int value, int tag, boolean raises) {
    if (raises) throw new IllegalStateException("e" + tag);
    return (value * 31 + tag) % 10007;
  }

  static String outcome(CompletableFuture<Integer> future) {
    try {
      return future.isDone() ? "=" + future.join() : "pending";
    } catch (CancellationException e) {
      return "cancelled";
    } catch (CompletionException e) {
      return e.getCause() instanceof CancellationException ? "cancelled" : e.getCause().getMessage();
    }
  }

  /** Returns what the call says, or true for a call that makes a future. */
  boolean perform(String call, int on, int other, int tag, boolean raises) {
    if (call.equals("promise")) return promises.add(futures.size()) && futures.add(new CompletableFuture<>());
    CompletableFuture<Integer> f = futures.get(on), g = futures.get(other);
    return switch (call) {
      case "complete" -> f.complete(tag);
      case "fail" -> f.completeExceptionally(new IllegalStateException("e" + tag));
      case "cancel" -> !f.isDone() && f.cancel(false);
      case "thenApply" -> futures.add(f.thenApply(a -> result(a, tag, raises)));
      case "thenCompose" -> futures.add(f.thenCompose(a -> { result(a, tag, raises); return g; }));
      case "thenCombine" -> futures.add(f.thenCombine(g, (a, b) -> result(a + 2 * b, tag, raises)));
      case "handle" -> futures.add(f.handle((a, e) -> result(e == null ? a + 1 : 0, tag, raises)));
      case "whenComplete" -> futures.add(f.whenComplete((a, e) -> result(0, tag, raises)));
      default -> futures.add(f.exceptionally(e -> result(0, tag, raises)));
    };
  }

  String step(Random random, int tag) {
    String call = futures.isEmpty() ? "promise" : CALLS[random.nextInt(CALLS.length)];
    int count = Math.max(futures.size(), 1), on = random.nextInt(count), other = random.nextInt(count);
    if (call.equals("complete") || call.equals("fail")) on = promises.get(random.nextInt(promises.size()));
    boolean raises = random.nextInt(5) == 0, says = perform(call, on, other, tag, raises);
    String after = futures.stream().map(StageRecorder::outcome).collect(Collectors.joining(" "));
    return String.format("[\"%s\",%d,%d,%b,%b,\"%s\"]", call, on + 1, other + 1, raises, says, after);
  }

  public static void main(String[] args) {
    Random random = new Random(Long.parseLong(args[0]));
    for (int left = Integer.parseInt(args[1]); left > 0; left--) {
      StageRecorder recorder = new StageRecorder();
      List<String> steps = new ArrayList<>();
      for (int tag = 1; tag <= 30; tag++) steps.add(recorder.step(random, tag));
      System.out.println("[" + String.join(",", steps) + "]");
    }
  }
}
