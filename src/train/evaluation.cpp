#include "train/evaluation.h"

#include <cstring>

#include "data/parallel.h"
#include "train/feed.h"
#include "train/gan.h"

namespace dpdemo {

// Each replica takes a stretch of the test set, in proportion to its part of the batch. Its last run is
// padded with whatever the inbox held, and the padding's logits are not counted.
Evaluation test_accuracy(const Job& job, Executor& executor, Link& host) {
  const DevicePlan& plan = job.plan.devices[host.rank()];
  const Images& test = *job.data.test;
  int64_t images_before = 0;
  for (int rank : plan.replicas)
    images_before += rank < host.rank() ? job.plan.devices[rank].shard.images() : 0;
  const auto position = [&](int64_t images) { return test.size() * images / job.plan.graph.workload.batch; };
  const int64_t end = position(images_before + plan.shard.images());

  std::vector<Evaluation> counts(host.size());
  Evaluation& own = counts[host.rank()];
  const int64_t classes = std::ssize(job.data.classes);
  const auto image_bytes = static_cast<size_t>(job.data.shape.bytes());
  for (int64_t first = position(images_before); first < end; first += plan.shard.largest()) {
    const Slice slice{first, std::min(plan.shard.largest(), end - first)};
    const auto fill = [&](Port /*port*/, std::span<std::byte> inbox) {
      auto* pixels = reinterpret_cast<uint8_t*>(inbox.data() + plan.state.inbox.pixels_offset);
      read_images(test, first, slice.images, {pixels, slice.images * image_bytes}, decoding_threads(job));
    };
    const auto count = [&, slice](Port /*port*/, std::span<std::byte> bytes) {
      const auto* logits = reinterpret_cast<const float*>(bytes.data());
      for (int64_t i = 0; i < slice.images; ++i, logits += classes) {
        const float* best = std::max_element(logits, logits + classes);
        own.correct += best - logits == test.label(slice.first + i) && std::isfinite(*best) ? 1 : 0;
        ++own.images;
      }
    };
    executor.run(plan.evaluate, fill, count);
  }
  executor.drain();

  host.all_gather(reinterpret_cast<std::byte*>(counts.data()), sizeof(Evaluation), host.everyone());
  Evaluation total;
  for (const Evaluation& part : counts) {
    total.correct += part.correct;
    total.images += part.images;
  }
  return total;
}

// The first replica draws them all. In a pipeline they come out where the generator ends, and are sent on.
Picture sample_grid(const Job& job, Executor& executor, Link& host) {
  const DevicePlan& plan = job.plan.devices[host.rank()];
  if (plan.replica > 0) return Picture({});
  const int side = std::min(job.data.shape.height, largest_sample_side);
  const int columns = side < largest_sample_side ? 8 : 4;
  Picture grid({columns * side, columns * side, job.data.shape.channels});

  const int64_t at_once = plan.shard.largest();
  bool drawn_here = false;
  for (int64_t first = 0; first < columns * columns; first += at_once) {
    const auto fill = [&](Port /*port*/, std::span<std::byte> inbox) {
      for (int64_t i = 0; i < at_once; ++i)
        reinterpret_cast<uint64_t*>(inbox.data())[i] = latent_key(first + i);
    };
    const auto paste = [&, first](Port /*port*/, std::span<std::byte> bytes) {
      drawn_here = true;
      for (int64_t i = 0; i < at_once && first + i < columns * columns; ++i) {
        grid.paste(first + i, side,
                   reinterpret_cast<const float*>(bytes.data() + i * (std::ssize(bytes) / at_once)));
      }
    };
    executor.run(plan.evaluate, fill, paste);
  }
  executor.drain();

  const std::span bytes = std::as_writable_bytes(std::span(grid.pixels));
  const int lead = lead_rank(job.plan);
  if (drawn_here && host.rank() != lead) host.send(bytes.data(), std::ssize(bytes), lead);
  if (!drawn_here && host.rank() == lead) {
    const Graph& graph = job.plan.graph;
    const auto in_generator = [](const std::string& layer) { return is_within(layer, "generator"); };
    const auto last_layer = static_cast<int>(std::ranges::count_if(graph.layers, in_generator)) - 1;
    host.receive(bytes.data(), std::ssize(bytes), stage_of(job.plan.cuts, last_layer));
  }
  return grid;
}

}  // namespace dpdemo
