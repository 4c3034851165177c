#include "data/input.h"

#include <zlib.h>

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/units.h"
#include "data/file.h"

namespace dpdemo {
namespace {

class DiskInput final : public Input {
 public:
  explicit DiskInput(const std::filesystem::path& path)
      : Input(path.string()), file_(path, File::Mode::read), size_(file_.size()) {}

  int64_t size() const override { return size_; }
  void read(int64_t offset, std::span<uint8_t> to) override {
    file_.read(offset, std::as_writable_bytes(to));
  }

 private:
  File file_;
  int64_t size_;
};

}  // namespace

std::vector<uint8_t> Input::head(int64_t count) {
  std::vector<uint8_t> bytes(std::min(count, size()));
  read(0, bytes);
  return bytes;
}

std::vector<uint8_t> Input::tail(int64_t count) {
  std::vector<uint8_t> bytes(std::min(count, size()));
  read(size() - std::ssize(bytes), bytes);
  return bytes;
}

std::unique_ptr<Input> open_input(const std::filesystem::path& path) {
  return std::make_unique<DiskInput>(path);
}

struct ByteStream::Gzip {
  Gzip() { expect(inflateInit2(&state, /*with a gzip header*/ 16 + MAX_WBITS) == Z_OK, "zlib starts"); }
  Gzip(const Gzip&) = delete;
  Gzip& operator=(const Gzip&) = delete;
  ~Gzip() { inflateEnd(&state); }

  z_stream state{};
  bool ended = false;
};

ByteStream::ByteStream(std::unique_ptr<Input> input) : input_(std::move(input)) {
  if (!refill()) fail(Failure::input, "'{}' is empty. {}", name(), get_it_again);
  if (as_text(unread_).starts_with("\x1f\x8b\x08")) gzip_ = std::make_unique<Gzip>();
}

ByteStream::~ByteStream() = default;

size_t ByteStream::read(std::span<uint8_t> to) {
  size_t done = 0;
  while (done < to.size() && (!unread_.empty() || refill())) {
    if (gzip_) {
      done += inflate_some(to.subspan(done));
    } else {
      const size_t count = std::min(unread_.size(), to.size() - done);
      std::copy_n(unread_.begin(), count, &to[done]);
      unread_ = unread_.subspan(count);
      done += count;
    }
  }
  // A whole gzip stream ends in a checksum, so its input never runs out before its output.
  if (done < to.size() && gzip_ && !gzip_->ended) {
    fail(Failure::input, "'{}' is truncated: its gzip stream ends early. {}", name(), get_it_again);
  }
  return done;
}

void ByteStream::read_exactly(std::span<uint8_t> to) {
  if (read(to) < to.size()) {
    fail(Failure::input, "'{}' is truncated: it is shorter than its header says. {}", name(), get_it_again);
  }
}

void ByteStream::expect_end() {
  if (std::array<uint8_t, 1> more{}; read(more) > 0) {
    fail(Failure::input,
         "'{}' is longer than its header says. If several arrays were saved into it, save them as one. If "
         "not: {}",
         name(), get_it_again);
  }
}

bool ByteStream::refill() {
  buffer_.resize(std::min(input_->size() - offset_, 256 * KiB));
  input_->read(offset_, buffer_);
  offset_ += std::ssize(buffer_);
  unread_ = buffer_;
  return !buffer_.empty();
}

size_t ByteStream::inflate_some(std::span<uint8_t> to) {
  z_stream& state = gzip_->state;
  if (gzip_->ended) {  // padding may follow, or another stream, as from bgzip
    if (unread_[0] == 0) {
      unread_ = unread_.subspan(1);
      return 0;
    }
    expect(inflateReset(&state) == Z_OK, "zlib starts again");
  }
  state.next_in = unread_.data();
  state.avail_in = unread_.size();
  state.next_out = to.data();
  state.avail_out = std::min<size_t>(to.size(), GiB);
  const int code = inflate(&state, Z_NO_FLUSH);
  if (code != Z_OK && code != Z_STREAM_END) {
    fail(Failure::input, "'{}' is damaged: it does not unzip. {}", name(), get_it_again);
  }
  gzip_->ended = code == Z_STREAM_END;
  unread_ = unread_.last(state.avail_in);
  return state.next_out - to.data();
}

}  // namespace dpdemo
