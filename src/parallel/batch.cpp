// Divides a batch among the replicas, and each one's part into micro-batches.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "parallel/planner.h"

namespace dpdemo {
namespace {

// Divides `total` in proportion to the shares: one each, so that no one is idle, and then each further
// image to whoever is furthest below their exact part.
std::vector<int64_t> apportion(int64_t total, const Layout& layout) {
  const std::vector<double> shares =
      layout.shares.empty() ? std::vector(layout.replicas, 1.0) : layout.shares;
  const double sum = std::accumulate(shares.begin(), shares.end(), 0.0);
  const auto exact = [&](double share) { return static_cast<double>(total) * share / sum; };
  // Whoever is owed less than one image still gets one, which another has to give up.
  const int64_t given_up = std::ranges::count_if(shares, [&](double share) { return exact(share) < 1; });
  std::vector<int64_t> parts;
  std::vector<double> owed;
  for (double share : shares) {
    parts.push_back(std::max<int64_t>(1, static_cast<int64_t>(exact(share)) - given_up));
    owed.push_back(exact(share) - static_cast<double>(parts.back()));
  }
  for (int64_t given = std::accumulate(parts.begin(), parts.end(), int64_t{0}); given < total; ++given) {
    const auto neediest = std::ranges::max_element(owed) - owed.begin();
    ++parts[neediest];
    --owed[neediest];
  }
  return parts;
}

int64_t micro_batch_for(int64_t images, const Layout& layout) {
  if (layout.micro_batch > 0) return std::min(layout.micro_batch, images);
  if (layout.schedule.kind == Schedule::Kind::custom)
    return divide_up(images, layout.schedule.micro_batches());
  return layout.stages > 1 ? divide_up(images, 8) : images;
}

// Each replica takes one stretch of the batch, and works through it alone.
std::vector<Shard> divide_in_stretches(const Layout& layout) {
  std::vector<Shard> shards;
  int64_t first = 0;
  for (int64_t images : apportion(layout.batch, layout)) {
    const int64_t size = micro_batch_for(images, layout);
    const int64_t rest = images % size;
    Shard& shard = shards.emplace_back();
    shard.series.push_back({{first, size}, images / size, size});
    first += images;
    if (rest > 0) shard.series.push_back({{first - rest, rest}, 1, rest});
  }
  return shards;
}

// Replicas that share statistics must move in step. The batch goes by in waves, each divided among all.
std::vector<Shard> divide_in_waves(const Layout& layout) {
  const int64_t largest = std::ranges::max(apportion(layout.batch, layout));
  const int64_t wave_size =
      std::max<int64_t>(layout.replicas, micro_batch_for(largest, layout) * layout.batch / largest);
  int64_t rest = layout.batch % wave_size;
  // Too few images to go round join the wave before them.
  if (rest > 0 && rest < layout.replicas) rest += wave_size;

  std::vector<Shard> shards(layout.replicas);
  const auto add_waves = [&](int64_t first, int64_t size, int64_t count) {
    const std::vector<int64_t> wave = apportion(size, layout);
    for (int replica = 0; replica < layout.replicas; first += wave[replica++]) {
      shards[replica].series.push_back({{first, wave[replica]}, count, size, wave});
    }
  };
  if (rest < layout.batch) add_waves(0, wave_size, (layout.batch - rest) / wave_size);
  if (rest > 0) add_waves(layout.batch - rest, rest, 1);
  return shards;
}

}  // namespace

std::vector<Shard> divide_batch(const Layout& layout) {
  if (layout.batch < layout.replicas) {
    fail(Failure::input,
         "--batch {0} is smaller than the {1} devices that share it, so one would have no image. "
         "Raise --batch to {1} or more, or lower --gpus.",
         layout.batch, layout.replicas);
  }
  return layout.sync_bn && layout.replicas > 1 ? divide_in_waves(layout) : divide_in_stretches(layout);
}

}  // namespace dpdemo
