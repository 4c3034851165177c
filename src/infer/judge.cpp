#include "infer/judge.h"

#include <algorithm>

#include "core/units.h"
#include "data/resize.h"
#include "runtime/shared_array.h"
#include "train/picture.h"

namespace dpdemo {
namespace {

// The generator and the judge take turns on the device, and this much waits on the host in between.
constexpr int64_t waiting_bytes = 256 * MiB;

// Collects what the judge says of each image.
class Record {
 public:
  Record(const Judge& judge, int64_t images)
      : judge_(judge),
        dimensions_(judge.feature_count()),
        features_(images * dimensions_),
        classes_(images) {}

  // `fill` counts from 0, and the record from `first`.
  void add(int64_t first, int64_t count, const Inputs::Fill& fill) const {
    const auto take = [&](int64_t index, int output, std::span<const float> values) {
      if (output == 0) {
        classes_[first + index] = std::ranges::max_element(values) - values.begin();
      } else {
        std::ranges::copy(values, &features_[(first + index) * dimensions_]);
      }
    };
    run_network(judge_.classifier, judge_.target, {count, fill, take});
  }

  Impression impression() const {
    const Graph& graph = judge_.classifier.graph;
    Impression impression{fit_gaussian(features_, dimensions_),
                          std::vector<int64_t>(graph.tensors[graph.result].channels())};
    for (int64_t label : classes_) ++impression.class_counts[label];
    return impression;
  }

 private:
  const Judge& judge_;
  int64_t dimensions_;
  SharedArray<float> features_;
  SharedArray<int64_t> classes_;
};

}  // namespace

int64_t Judge::feature_count() const {
  const Graph& graph = classifier.graph;
  return graph.tensors[graph.taps.at(0)].elements() / graph.workload.images;
}

Impression Judge::of_real(const Images& images, std::span<const int64_t> indexes) const {
  const Record record(*this, std::ssize(indexes));
  record.add(0, std::ssize(indexes), [&](int64_t index, std::span<uint8_t> pixels) {
    Picture picture(gan_shape);
    images.read(indexes[index], picture.pixels);
    resize(picture.pixels, gan_shape, input, pixels);
  });
  return record.impression();
}

Impression Judge::of_generated(const Network& generator, int64_t count) const {
  const int64_t bytes = input.shape.bytes();
  const int64_t at_once = std::clamp<int64_t>(waiting_bytes / bytes, 1, count);
  const SharedArray<uint8_t> waiting(at_once * bytes);
  const Record record(*this, count);
  for (int64_t first = 0; first < count; first += at_once) {
    const int64_t part = std::min(at_once, count - first);
    const auto fill = [&](int64_t index, std::span<uint8_t> key) { write_latent_key(first + index, key); };
    const auto take = [&](int64_t index, int /*output*/, std::span<const float> image) {
      Picture picture(gan_shape);
      picture.paste(0, gan_shape.height, image.data());
      resize(picture.pixels, gan_shape, input, waiting.subspan(index * bytes, bytes));
    };
    run_network(generator, target, {part, fill, take});
    record.add(first, part, [&](int64_t index, std::span<uint8_t> pixels) {
      std::ranges::copy(waiting.subspan(index * bytes, bytes), pixels.begin());
    });
  }
  return record.impression();
}

}  // namespace dpdemo
