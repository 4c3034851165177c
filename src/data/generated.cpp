#include "data/generated.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/error.h"
#include "core/random.h"
#include "core/units.h"

namespace dpdemo {
namespace {

constexpr uint64_t data_key = random_key(0, Draw::generated_data);

// Random bytes, made once. Any stretch of them serves as an image, so a small pool gives millions.
class NoisePool {
 public:
  NoisePool(int64_t starts, int64_t image_bytes) : starts_(starts), bytes_(starts + image_bytes) {
    for (size_t i = 0; i < bytes_.size(); ++i) bytes_[i] = static_cast<uint8_t>(random_bits(data_key, i));
  }

  const uint8_t* image(uint64_t random) const { return &bytes_[random % starts_]; }

 private:
  int64_t starts_;
  std::vector<uint8_t> bytes_;
};

// ---- shapes ----

constexpr int side = 28;

// A figure fills about [-1, 1] both ways, and is given by how far a point is outside it, which is negative
// inside. Each is its own mirror image, so a flip keeps the label right.
float disc(float x, float y) { return std::sqrt(x * x + y * y) - 1; }
float ring(float x, float y) { return std::abs(disc(x, y) + 0.2F) - 0.2F; }
float square(float x, float y) { return std::max(std::abs(x), std::abs(y)) - 0.85F; }
float frame(float x, float y) { return std::abs(square(x, y) + 0.17F) - 0.17F; }
float diamond(float x, float y) { return 0.71F * (std::abs(x) + std::abs(y) - 1.1F); }
float triangle(float x, float y) { return std::max(0.87F * std::abs(x) - 0.5F * y - 0.5F, y - 0.8F); }
float plus(float x, float y) { return std::max(std::min(std::abs(x), std::abs(y)) - 0.2F, disc(x, y)); }
float cross(float x, float y) { return plus(0.71F * (x + y), 0.71F * (x - y)); }
float rows(float x, float y) { return std::max(std::abs(std::abs(y) - 0.55F) - 0.2F, std::abs(x) - 0.9F); }
float columns(float x, float y) { return rows(y, x); }

// The figure is a template argument so that it is inlined, and the loop vectorised.
template <float (*outside)(float, float)>
void draw(uint64_t key, const NoisePool& pool, uint8_t* pixels) {
  uint64_t draws = 0;
  const auto between = [&](float low, float high) {
    return low + (high - low) * random_uniform(key, draws++);
  };
  const float radius = between(5, 10);
  const float centre_x = between(radius, side - 1 - radius);
  const float centre_y = between(radius, side - 1 - radius);
  const float tilt = between(-0.25F, 0.25F);
  const float ground = between(0, 50);
  const float contrast = between(70, 140);
  const uint8_t* noise = pool.image(random_bits(key, draws));

  const float cosine = std::cos(tilt) / radius;
  const float sine = std::sin(tilt) / radius;
  for (int i = 0; i < side * side; ++i) {
    const int row = i / side;
    const float x = static_cast<float>(i - row * side) - centre_x;
    const float y = static_cast<float>(row) - centre_y;
    // A pixel on the edge is partly covered.
    const float distance = radius * outside(cosine * x + sine * y, cosine * y - sine * x);
    const float covered = std::min(std::max(0.5F - distance, 0.0F), 1.0F);
    pixels[i] = static_cast<uint8_t>(ground + contrast * covered + 0.25F * static_cast<float>(noise[i]));
  }
}

struct Figure {
  const char* name;
  void (*draw)(uint64_t key, const NoisePool& pool, uint8_t* pixels);
};

constexpr std::array<Figure, 10> figures{{{"disc", draw<disc>},
                                          {"ring", draw<ring>},
                                          {"square", draw<square>},
                                          {"frame", draw<frame>},
                                          {"diamond", draw<diamond>},
                                          {"triangle", draw<triangle>},
                                          {"plus", draw<plus>},
                                          {"cross", draw<cross>},
                                          {"rows", draw<rows>},
                                          {"columns", draw<columns>}}};

// Draws each image when it is read, which takes far less time than training on it.
class ShapeImages final : public Images {
 public:
  ShapeImages(uint64_t key, int64_t size) : key_(key), size_(size) {}

  int64_t size() const override { return size_; }
  int32_t label(int64_t index) const override { return static_cast<int32_t>(index % figures.size()); }
  void read(int64_t index, std::span<uint8_t> pixels) const override {
    figures.at(label(index)).draw(random_bits(key_, index), noise_, pixels.data());
  }
  bool reads_quickly() const override { return true; }

 private:
  uint64_t key_;
  int64_t size_;
  NoisePool noise_{64 * KiB, side* side};
};

// ---- synthetic ----

class NoiseImages final : public Images {
 public:
  NoiseImages(ImageShape shape, int classes) : classes_(classes), pool_(2 * MiB, shape.bytes()) {}

  int64_t size() const override { return 50'000; }
  int32_t label(int64_t index) const override {
    return static_cast<int32_t>(random_bits(data_key + 1, index) % classes_);
  }
  void read(int64_t index, std::span<uint8_t> pixels) const override {
    std::copy_n(pool_.image(random_bits(data_key + 2, index)), pixels.size(), pixels.data());
  }
  bool reads_quickly() const override { return true; }

 private:
  int classes_;
  NoisePool pool_;
};

}  // namespace

Dataset shapes_dataset() {
  Dataset data{.name = "shapes", .shape = {side, side, 1}};
  for (const Figure& figure : figures) data.classes.emplace_back(figure.name);
  data.train = std::make_unique<ShapeImages>(data_key + 3, 30'000);
  data.test = std::make_unique<ShapeImages>(data_key + 4, 2'000);
  return data;
}

Dataset synthetic_dataset(ImageShape shape, int classes) {
  expect(shape.bytes() > 0 && classes > 0, "synthetic data is given a shape and a number of classes");
  return {.name = "synthetic",
          .shape = shape,
          .classes = numbered_classes(classes),
          .train = std::make_unique<NoiseImages>(shape, classes)};
}

}  // namespace dpdemo
