// The workloads of engine.h in oneTBB.
#include "engine.h"

#include <deque>
#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/flow_graph.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_group.h>

static void frame(size_t size) {
  using Range = tbb::blocked_range<size_t>;
  tbb::parallel_for(Range(0, size),
                    [](const Range &range) { update_items(range.begin(), range.end()); });
}

static void empty(size_t size) {
  tbb::task_group group;
  for (size_t i = 0; i < size; i++) group.run([] {});
  require(group.wait() == tbb::complete, "the tasks did not complete");
}

static void graph(size_t size) {
  using tbb::flow::continue_msg;
  tbb::flow::graph whole;
  std::deque<tbb::flow::continue_node<continue_msg>> nodes;
  for (size_t i = 0; i < size; i++) {
    nodes.emplace_back(whole, [i](continue_msg) { visit_node(&depths[i]); });
    if (i == 0) continue;
    tbb::flow::make_edge(nodes[first_input(i)], nodes[i]);
    tbb::flow::make_edge(nodes[second_input(i)], nodes[i]);
  }
  nodes[0].try_put(continue_msg());
  whole.wait_for_all();
}

int main(int argc, char **argv) {
  tbb::global_control threads(tbb::global_control::max_allowed_parallelism, 2);
  run_workload({frame, empty, graph}, argc, argv);
}
