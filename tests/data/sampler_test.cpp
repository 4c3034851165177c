#include "data/sampler.h"

#include <gmock/gmock.h>

#include <atomic>
#include <map>
#include <set>

#include "core/error.h"
#include "data/prefetcher.h"

namespace dpdemo {
namespace {

using testing::ElementsAre;
using Pixels = std::vector<uint8_t>;

// An image's label is its index, and its bytes count up from the index plus 1, leaving out 0.
class CountingImages final : public Images {
 public:
  explicit CountingImages(int64_t size) : size_(size) {}
  int64_t size() const override { return size_; }
  int32_t label(int64_t index) const override { return static_cast<int32_t>(index); }
  void read(int64_t index, std::span<uint8_t> pixels) const override {
    for (size_t i = 0; i < pixels.size(); ++i) pixels[i] = 1 + (index + i) % 255;
  }

 private:
  int64_t size_;
};

Dataset counting(int64_t size, ImageShape shape = {1, 1, 1}) {
  return {.shape = shape, .train = std::make_unique<CountingImages>(size)};
}

struct Samples {
  Samples(const Dataset& data, int64_t count)
      : pixels(count * data.shape.bytes(), 99), labels(count), keys(count) {}
  bool operator==(const Samples&) const = default;

  Pixels pixels;
  std::vector<int32_t> labels;
  std::vector<uint64_t> keys;
};

Samples first_samples(const Dataset& data, int64_t count, uint64_t seed, bool shuffle = true,
                      Augment augment = Augment::none) {
  Samples samples(data, count);
  Sampler(data, seed, shuffle, augment).read(0, {samples.pixels, samples.labels, samples.keys});
  return samples;
}

// Zero-pads, crops at an offset from the middle, and flips.
Pixels augmented(const Dataset& data, int top, int left, bool flip) {
  const auto [height, width, channels] = data.shape;
  Pixels original(data.shape.bytes());
  data.train->read(0, original);
  Pixels result;
  for (int i = 0; i < data.shape.bytes(); ++i) {
    const int column = i / channels % width;
    const int y = top + i / channels / width;
    const int x = left + (flip ? width - 1 - column : column);
    const bool inside = y >= 0 && y < height && x >= 0 && x < width;
    result.push_back(inside ? original[(y * width + x) * channels + i % channels] : 0);
  }
  return result;
}

// Cuts `values` into pieces, and expects exactly these kinds, each as often as chance allows.
template <class T>
void expect_evenly_drawn(const std::vector<T>& values, const std::set<std::vector<T>>& kinds) {
  const auto piece = std::ssize(*kinds.begin());
  std::map<std::vector<T>, int> counts;
  for (auto at = values.begin(); at != values.end(); at += piece) ++counts[{at, at + piece}];
  EXPECT_EQ(counts.size(), kinds.size());
  const double mean = static_cast<double>(values.size()) / piece / kinds.size();
  for (const auto& kind : kinds) EXPECT_NEAR(counts[kind], mean, 4 * std::sqrt(mean));
}

TEST(Sampler, WithoutShufflingGoesRoundInOrder) {
  const Samples samples = first_samples(counting(3), 7, 1, /*shuffle=*/false);
  EXPECT_THAT(samples.labels, ElementsAre(0, 1, 2, 0, 1, 2, 0));
  EXPECT_THAT(samples.pixels, ElementsAre(1, 2, 3, 1, 2, 3, 1));
}

TEST(Sampler, EachEpochIsAnyOrderWithEqualChance) {
  std::set<std::vector<int32_t>> orders;
  for (std::vector<int32_t> order{0, 1, 2, 3}; orders.insert(order).second;) {
    std::next_permutation(order.begin(), order.end());
  }
  const Samples samples = first_samples(counting(4), 4 * 24000, 1);
  expect_evenly_drawn(samples.labels, orders);
  for (size_t i = 0; i < samples.labels.size(); ++i) ASSERT_EQ(samples.pixels[i], samples.labels[i] + 1);
}

TEST(Sampler, ASampleDependsOnlyOnItsPosition) {
  const Dataset data = counting(21, {8, 8, 3});
  const int64_t bytes = data.shape.bytes();
  Samples pieces(data, 64);
  Sampler sampler(data, 5, /*shuffle=*/true, Augment::crop_flip);
  for (int64_t at : {48, 0, 32, 16}) {
    sampler.read(at, {std::span(pieces.pixels).subspan(at * bytes, 16 * bytes),
                      std::span(pieces.labels).subspan(at, 16), std::span(pieces.keys).subspan(at, 16)});
  }
  EXPECT_TRUE(pieces == first_samples(data, 64, 5, true, Augment::crop_flip));
}

TEST(Sampler, SeedsGiveOtherOrdersAndKeysNeverRepeat) {
  const Dataset data = counting(20);
  const Samples first = first_samples(data, 60, 1);
  const Samples second = first_samples(data, 60, 2);
  EXPECT_NE(first.labels, second.labels);
  std::set<uint64_t> keys(first.keys.begin(), first.keys.end());
  keys.insert(second.keys.begin(), second.keys.end());
  EXPECT_EQ(keys.size(), 120U);
}

TEST(Sampler, FlipsHalfTheImages) {
  const Dataset data = counting(1, {8, 9, 3});
  expect_evenly_drawn(first_samples(data, 1000, 1, true, Augment::flip).pixels,
                      {augmented(data, 0, 0, false), augmented(data, 0, 0, true)});
}

TEST(Sampler, CropsAtEveryOffsetUpToAnEighthOfTheSide) {
  for (int channels : {1, 3}) {
    const Dataset data = counting(1, {8, 17, channels});
    std::set<Pixels> crops;
    for (int top = -1; top <= 1; ++top) {
      for (int left = -2; left <= 2; ++left) {
        for (bool flip : {false, true}) crops.insert(augmented(data, top, left, flip));
      }
    }
    expect_evenly_drawn(first_samples(data, 3000, 1, true, Augment::crop_flip).pixels, crops);
  }
}

// Counts its reads, and cannot read one image.
class WatchedImages final : public Images {
 public:
  WatchedImages(std::atomic<int>& reads, int64_t bad) : reads_(reads), bad_(bad) {}
  int64_t size() const override { return 1000; }
  int32_t label(int64_t index) const override { return static_cast<int32_t>(index); }
  void read(int64_t index, std::span<uint8_t> /*pixels*/) const override {
    ++reads_;
    if (index == bad_) fail(Failure::input, "bad image");
  }

 private:
  std::atomic<int>& reads_;
  int64_t bad_;
};

TEST(Prefetcher, GivesWhatTheSamplerWouldWithAnyThreads) {
  const Dataset data = counting(37, {9, 8, 3});
  Sampler sampler(data, 5, true, Augment::crop_flip);
  const auto request = [](int64_t i) { return SampleRequest{i * 11 % 200, 1 + i % 7, i % 5 != 0}; };
  for (const int threads : {0, 1, 4}) {
    int64_t requested = 0;
    Prefetcher prefetcher(
        data, sampler, [&] { return request(requested++); }, threads);
    for (int64_t i = 0; i < 200; ++i) {
      Samples got(data, request(i).images);
      if (!request(i).pixels) got.pixels.clear();
      Samples expected = got;
      prefetcher.read({got.pixels, got.labels, got.keys});
      sampler.read(request(i).position, {expected.pixels, expected.labels, expected.keys});
      ASSERT_EQ(got, expected) << i;
    }
    EXPECT_THAT(requested - 200, testing::AllOf(testing::Ge(threads > 0 ? 2 : 0), testing::Le(32)));
  }
}

TEST(Prefetcher, ThrowsAnErrorAtItsTurnAndDecodesOnlyWhatIsWanted) {
  std::atomic<int> reads = 0;
  const Dataset data{.shape = {1, 1, 1}, .train = std::make_unique<WatchedImages>(reads, 5)};
  int64_t position = -2;
  const auto next = [&] {
    position += 2;
    return SampleRequest{position, 2, position < 6};
  };
  Prefetcher prefetcher(data, Sampler(data, 0, false, Augment::none), next, 2);
  Samples got(data, 2);
  for (int i = 0; i < 2; ++i) prefetcher.read({got.pixels, got.labels, got.keys});
  EXPECT_THROW(prefetcher.read({got.pixels, got.labels, got.keys}), Error);
  prefetcher.read({{}, got.labels, got.keys});
  EXPECT_THAT(got.labels, ElementsAre(6, 7));
  EXPECT_EQ(reads, 6);
}

}  // namespace
}  // namespace dpdemo
