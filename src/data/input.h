#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace dpdemo {

using Bytes = std::span<const uint8_t>;

inline std::string_view as_text(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline Bytes bytes_in(std::string_view text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

inline constexpr const char* get_it_again = "Download or copy it again.";

// A file on a disk or inside a zip, open for one thread. Every failure is a Failure::input that names it.
class Input {
 public:
  explicit Input(std::string name) : name_(std::move(name)) {}
  virtual ~Input() = default;

  const std::string& name() const { return name_; }
  virtual int64_t size() const = 0;
  // The range has to lie inside the file.
  virtual void read(int64_t offset, std::span<uint8_t> to) = 0;

  // The first or last `count` bytes, or all that there are.
  std::vector<uint8_t> head(int64_t count);
  std::vector<uint8_t> tail(int64_t count);

 private:
  std::string name_;
};

std::unique_ptr<Input> open_input(const std::filesystem::path& path);

// Reads an Input from start to end, and inflates it if it is gzipped, whatever its name.
class ByteStream {
 public:
  explicit ByteStream(std::unique_ptr<Input> input);
  ~ByteStream();

  const std::string& name() const { return input_->name(); }
  bool gzipped() const { return gzip_ != nullptr; }

  // Fills `to`, unless the file ends first. Returns the number of bytes.
  size_t read(std::span<uint8_t> to);
  // For a file whose header has promised these bytes.
  void read_exactly(std::span<uint8_t> to);
  // Fails if there is more. Reading on to the end is also what verifies a checksum.
  void expect_end();

 private:
  struct Gzip;

  bool refill();
  size_t inflate_some(std::span<uint8_t> to);

  std::unique_ptr<Input> input_;
  std::unique_ptr<Gzip> gzip_;
  int64_t offset_ = 0;  // of the first byte that has not been in the buffer
  std::vector<uint8_t> buffer_;
  std::span<uint8_t> unread_;  // the buffer's end
};

}  // namespace dpdemo
