#include "data/media/recording.h"

#include <sndfile.h>

#include <algorithm>
#include <cmath>
#include <exception>
#include <mutex>
#include <numeric>

#include "core/error.h"
#include "core/units.h"
#include "data/file_kind.h"
#include "data/preprocessing.h"

namespace dpdemo {
namespace {

constexpr int lowest_rate = 4'000;
constexpr int highest_rate = 768'000;
constexpr float loudest_sample = 1e12F;  // full scale is 1, but a float file can hold anything

// libsndfile would take a WAV that was cut short for a shorter recording. A program that writes to a pipe
// cannot know the length, and gives about 2 or 4 GiB; others count the first 8 bytes too.
bool is_cut_wav(Bytes start, int64_t size) {
  if (!as_text(start).starts_with("RIFF")) return false;
  const int64_t promised = little_endian(start, 4, 4);
  return promised > size && promised < 2 * GiB - MiB;
}

class SoundFile {
 public:
  explicit SoundFile(Input& file) : file_(file) {
    check_start();
    SF_VIRTUAL_IO callbacks{.get_filelen = on_size, .seek = on_seek, .read = on_read, .tell = on_tell};
    static std::mutex opening;  // libsndfile keeps the outcome of opening in global variables
    const std::scoped_lock lock(opening);
    sound_.reset(sf_open_virtual(&callbacks, SFM_READ, &info_, this));
    if (!sound_) refuse("damaged: its header is wrong");
    if (info_.frames < 1) refuse("empty: it has no samples");
    if (rate() < lowest_rate || rate() > highest_rate) {
      fail(Failure::input, "'{}' has {} samples a second. Resample it to between {} and {}.", file.name(),
           rate(), lowest_rate, highest_rate);
    }
  }

  int rate() const { return info_.samplerate; }
  // Of the first `milliseconds`.
  int64_t frames(int milliseconds) const {
    return std::min<int64_t>(info_.frames, int64_t{rate()} * milliseconds / 1000);
  }

  std::vector<float> read(int64_t frames) {
    std::vector<float> samples;
    std::vector<float> block(int64_t{1024} * info_.channels);
    while (std::ssize(samples) < frames) {
      const int64_t count =
          sf_readf_float(sound_.get(), block.data(), std::min<int64_t>(frames - std::ssize(samples), 1024));
      if (count <= 0 && !knows_length() && !samples.empty()) break;
      if (count <= 0 || sf_error(sound_.get()) != SF_ERR_NO_ERROR) refuse("truncated or damaged");
      for (const float* frame = block.data(); frame < block.data() + count * info_.channels;
           frame += info_.channels) {
        const float mean =
            std::accumulate(frame, frame + info_.channels, 0.0F) / static_cast<float>(info_.channels);
        if (!(std::abs(mean) < loudest_sample)) refuse("damaged: a sample is not a usable number");
        samples.push_back(mean);
      }
    }
    return samples;
  }

  bool knows_length() const { return info_.frames != SF_COUNT_MAX; }  // a FLAC from a pipe does not

  void check_end() {
    if (!knows_length() || (info_.format & SF_FORMAT_TYPEMASK) != SF_FORMAT_FLAC) return;
    if (sf_seek(sound_.get(), info_.frames - 1, SEEK_SET) < 0) refuse("truncated or damaged");
    read(1);
  }

 private:
  void check_start() const {
    const std::vector<uint8_t> start = file_.head(telling_bytes);
    if (start.empty()) refuse("empty");
    if (!is_recording(kind_of(start))) {
      if (const auto kind = unreadable_kind(start)) fail(Failure::input, "'{}' is {}", file_.name(), *kind);
      fail(Failure::input, "'{}' is not a WAV or FLAC recording. Convert it to one of those.", file_.name());
    }
    if (is_cut_wav(start, file_.size())) refuse("truncated");
  }

  [[noreturn]] void refuse(std::string_view fault) const {
    if (read_error_) std::rethrow_exception(read_error_);
    fail(Failure::input, "'{}' is {}. {}", file_.name(), fault, get_it_again);
  }

  static SoundFile& of(void* self) { return *static_cast<SoundFile*>(self); }
  static sf_count_t on_size(void* self) { return of(self).file_.size(); }
  static sf_count_t on_tell(void* self) { return of(self).offset_; }

  static sf_count_t on_seek(sf_count_t offset, int whence, void* self) {
    const int64_t size = on_size(self);
    const int64_t from = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? on_tell(self) : size;
    return of(self).offset_ = from + std::clamp<int64_t>(offset, -from, size - from);
  }

  static sf_count_t on_read(void* to, sf_count_t wanted, void* self) {
    SoundFile& sound = of(self);
    const int64_t count = std::clamp<int64_t>(wanted, 0, sound.file_.size() - sound.offset_);
    try {
      sound.file_.read(sound.offset_, {static_cast<uint8_t*>(to), static_cast<size_t>(count)});
    } catch (...) {  // an exception must not pass through C
      sound.read_error_ = std::current_exception();
      return 0;
    }
    sound.offset_ += count;
    return count;
  }

  Input& file_;
  int64_t offset_ = 0;
  std::exception_ptr read_error_;
  SF_INFO info_{};
  std::unique_ptr<SNDFILE, decltype(&sf_close)> sound_{nullptr, sf_close};
};

}  // namespace

Recording read_recording(Input& file, int milliseconds) {
  SoundFile sound(file);
  return {sound.rate(), sound.read(sound.frames(milliseconds))};
}

RecordingInfo check_recording(Input& file, bool thorough) {
  SoundFile sound(file);
  int64_t frames = sound.frames(longest_clip_milliseconds);
  if (thorough || !sound.knows_length()) frames = std::ssize(sound.read(frames));
  sound.check_end();
  return {sound.rate(), static_cast<int>(frames * 1000 / sound.rate())};
}

}  // namespace dpdemo
