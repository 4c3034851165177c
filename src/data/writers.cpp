#include "data/writers.h"

#include <png.h>

#include "core/error.h"
#include "data/file.h"

namespace dpdemo {

std::string encode_png(ImageShape shape, std::span<const uint8_t> pixels) {
  expect((shape.channels == 1 || shape.channels == 3) && std::ssize(pixels) == shape.bytes(),
         "a PNG is given grey or RGB pixels that fill its shape");
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<png_uint_32>(shape.width),
                  .height = static_cast<png_uint_32>(shape.height),
                  .format = shape.channels == 1 ? PNG_FORMAT_GRAY : PNG_FORMAT_RGB};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&image, bytes.data(), &size, 0, pixels.data(), 0, nullptr) == 0) {
    fail(Failure::internal, "cannot encode a PNG: {}.", static_cast<const char*>(image.message));
  }
  bytes.resize(size);
  return bytes;
}

void write_png(const std::filesystem::path& path, ImageShape shape, std::span<const uint8_t> pixels) {
  const std::string bytes = encode_png(shape, pixels);
  File file(path, File::Mode::create);
  file.write(0, std::as_bytes(std::span(bytes)));
  file.close();
}

void write_npy(const std::filesystem::path& path, const Shape& shape, std::span<const float> values) {
  expect(TensorType{DType::f32, shape}.elements() == std::ssize(values), "an array's values fill its shape");
  std::string header = "{'descr': '<f4', 'fortran_order': False, 'shape': (";
  for (int64_t size : shape) header += fmt::format("{}, ", size);
  header += ")}";

  // The version and the header's length come first, and the values start at a multiple of 64 bytes.
  std::string start{'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, 0, 0};
  header.resize(round_up(std::ssize(start) + std::ssize(header) + 1, 64) - start.size(), ' ');
  header.back() = '\n';
  start[8] = static_cast<char>(header.size() % 256);
  start[9] = static_cast<char>(header.size() / 256);
  start += header;

  File file(path, File::Mode::create);
  file.write(0, std::as_bytes(std::span(start)));
  file.write(std::ssize(start), std::as_bytes(values));
  file.close();
}

}  // namespace dpdemo
