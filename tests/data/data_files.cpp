#include "tests/data/data_files.h"

#include <zlib.h>

#include <sstream>

namespace dpdemo {

std::filesystem::path fixture_path(const std::string& name) {
  return std::filesystem::path(DPDEMO_DATA_FIXTURES) / name;
}

std::string content_of(const std::filesystem::path& path) {
  std::ostringstream content;
  EXPECT_TRUE(content << std::ifstream(path, std::ios::binary).rdbuf()) << path;
  return content.str();
}

std::string gzipped(std::string bytes) {
  z_stream stream{};
  EXPECT_EQ(deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, /*with a gzip header*/ 31, 8, Z_DEFAULT_STRATEGY),
            Z_OK);
  std::string result(deflateBound(&stream, bytes.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_in = bytes.size();
  stream.next_out = reinterpret_cast<Bytef*>(result.data());
  stream.avail_out = result.size();
  EXPECT_EQ(deflate(&stream, Z_FINISH), Z_STREAM_END);
  result.resize(stream.total_out);
  EXPECT_EQ(deflateEnd(&stream), Z_OK);
  return result;
}

// Written here and not by libzip, so that the reader is not checked against itself.
std::string zipped(const Files& files, bool compressed) {
  const auto number = little_endian_bytes;
  std::string body;
  std::string directory;
  for (const auto& [name, content] : files) {
    const std::string gzip =
        gzipped(content);  // a header of 10 bytes, the deflated stream, a checksum and a size
    const std::string stored = compressed ? gzip.substr(10, gzip.size() - 18) : content;
    const std::string fields = number(20, 2) + number(/*UTF-8*/ 0x800, 2) + number(compressed ? 8 : 0, 6) +
                               gzip.substr(gzip.size() - 8, 4) + number(stored.size(), 4) +
                               number(content.size(), 4) + number(name.size(), 4);
    directory.append("PK\1\2")
        .append(number(20, 2))
        .append(fields)
        .append(10, '\0')
        .append(number(body.size(), 4))
        .append(name);
    body.append("PK\3\4").append(fields).append(name).append(stored);
  }
  return body + directory + "PK\5\6" + number(0, 4) + number(files.size(), 2) + number(files.size(), 2) +
         number(directory.size(), 4) + number(body.size(), 6);
}

std::string pattern(int count) {
  std::string values;
  for (int64_t i = 0; i < count; ++i) values += static_cast<char>(i * i * 7 + i * 31);
  return values;
}

std::string little_endian_bytes(uint64_t number, int count) {
  std::string bytes;
  for (; count > 0; --count, number >>= 8) bytes += static_cast<char>(number);
  return bytes;
}

Pixels image(const Dataset& data, const Images& images, int64_t index) {
  Pixels pixels(data.shape.bytes());
  images.read(index, pixels);
  return pixels;
}

std::vector<int> labels_of(const Images& images) {
  std::vector<int> labels(images.size());
  for (int64_t i = 0; i < images.size(); ++i) labels[i] = images.label(i);
  return labels;
}

int largest_difference(const Pixels& a, const Pixels& b) {
  int largest = a.size() == b.size() && !a.empty() ? 0 : 256;
  for (size_t i = 0; i < std::min(a.size(), b.size()); ++i)
    largest = std::max(largest, std::abs(a[i] - b[i]));
  return largest;
}

}  // namespace dpdemo
