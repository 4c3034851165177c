#include <sndfile.h>

#include <cmath>
#include <memory>
#include <mutex>
#include <numeric>

#include "core/error.h"
#include "core/units.h"
#include "data/file_kind.h"
#include "data/media/decoders.h"

namespace dpdemo {
namespace {

constexpr float loudest_sample = 1e12F;  // full scale is 1, but a float file can hold anything
constexpr int64_t least_placeholder = 100'000'000;
constexpr size_t rf64_length_at = 28;  // RF64 has the true length, of 8 bytes, in its first chunk

// Where the "data" chunk starts, or a place past the header's end. Padding or tags may make the header grow.
size_t find_samples(Input& file, std::vector<uint8_t>& header) {
  size_t at = 12;
  while (at + 8 <= header.size() && as_text(header).substr(at, 4) != "data") {
    at += 8 + (size_t{little_endian(header, at + 4, 4)} + 1) / 2 * 2;
    const auto needed = static_cast<int64_t>(at) + 12;
    if (needed > std::ssize(header) && needed <= std::min(file.size(), MiB)) header = file.head(2 * needed);
  }
  return at;
}

void put_length(std::span<uint8_t> bytes, int64_t length) {
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = length >> 8 * i;
}

// The header, with a length that libsndfile reads rightly. A program that writes to a pipe cannot know the
// length, and puts 0 or some huge number in its place. Any other length that is too large means that the file
// was cut short, which libsndfile would take for a shorter recording.
std::vector<uint8_t> checked_wav_header(Input& file) {
  std::vector<uint8_t> header = file.head(4 * KiB);
  const bool is_rf64 = as_text(header).starts_with("RF64");
  if (!is_rf64 && !as_text(header).starts_with("RIFF")) return header;
  const size_t at = find_samples(file, header);
  const bool found = at + 8 <= header.size();
  const int64_t promised =
      little_endian(header, 4, 4);  // some programs count the first 8 bytes, and some not
  const int64_t samples = found ? little_endian(header, at + 4, 4) : promised;
  const int64_t left = file.size() - (found ? static_cast<int64_t>(at) + 8 : 0);

  if (is_rf64) {
    if (found && at >= rf64_length_at + 8 && as_text(header).substr(12, 4) == "ds64" &&
        little_endian(header, rf64_length_at, 4) == 0 && little_endian(header, rf64_length_at + 4, 4) == 0) {
      put_length(std::span(header).subspan(rf64_length_at, 8), left);
    }
    return header;
  }
  if (promised > file.size() && samples > left && samples < least_placeholder) {
    fail(Failure::input, "'{}' is truncated: its header promises {} bytes of sound, and {} follow. {}",
         file.name(), format_count(samples), format_count(left), get_it_again);
  }
  if (found && (samples > left || (samples == 0 && !as_text(header).substr(at + 8).starts_with("LIST")))) {
    put_length(std::span(header).subspan(at + 4, 4), std::min<int64_t>(left, UINT32_MAX));
  }
  return header;
}

class WavDecoder {
 public:
  explicit WavDecoder(const SoundJob& job)
      : job_(job), file_(job.file), header_(checked_wav_header(job.file)) {
    SF_VIRTUAL_IO callbacks{.get_filelen = on_size, .seek = on_seek, .read = on_read, .tell = on_tell};
    static std::mutex opening;  // libsndfile keeps the outcome of opening in global variables
    const std::scoped_lock lock(opening);
    sound_.reset(sf_open_virtual(&callbacks, SFM_READ, &info_, this));
    if (!sound_) refuse();
  }

  DecodedSound decode() {
    DecodedSound result{info_.samplerate, std::min<int64_t>(info_.frames, int64_t{info_.samplerate} *
                                                                              job_.milliseconds / 1000)};
    std::vector<float> block(int64_t{1024} * info_.channels);
    while (job_.needs_samples && std::ssize(result.samples) < result.frames) {
      const int64_t wanted = std::min<int64_t>(result.frames - std::ssize(result.samples), 1024);
      const int64_t count = sf_readf_float(sound_.get(), block.data(), wanted);
      if (count <= 0 || sf_error(sound_.get()) != SF_ERR_NO_ERROR) refuse();
      for (const float* frame = block.data(); frame < block.data() + count * info_.channels;
           frame += info_.channels) {
        const float mean =
            std::accumulate(frame, frame + info_.channels, 0.0F) / static_cast<float>(info_.channels);
        if (!(std::abs(mean) < loudest_sample))
          fail(Failure::input, "'{}' is damaged: a sample is not a usable number. {}", job_.file.name(),
               get_it_again);
        result.samples.push_back(mean);
      }
    }
    return result;
  }

 private:
  // libsndfile gives the same errors for a coding that it lacks as for a broken header.
  [[noreturn]] void refuse() const {
    file_.rethrow();
    fail(Failure::input,
         "'{}' does not decode as a WAV ({}). If another program plays it, save it as 16-bit PCM. Otherwise "
         "download or copy it again.",
         job_.file.name(), sf_strerror(sound_.get()));
  }

  static WavDecoder& of(void* self) { return *static_cast<WavDecoder*>(self); }
  static sf_count_t on_size(void* self) { return of(self).file_.size(); }
  static sf_count_t on_tell(void* self) { return of(self).file_.position(); }
  static sf_count_t on_seek(sf_count_t offset, int whence, void* self) {
    return of(self).file_.seek(offset, whence);
  }
  static sf_count_t on_read(void* to, sf_count_t wanted, void* self) {
    return of(self).file_.read(to, wanted, of(self).header_);
  }

  const SoundJob& job_;
  InputCursor file_;
  std::vector<uint8_t> header_;
  SF_INFO info_{};
  std::unique_ptr<SNDFILE, decltype(&sf_close)> sound_{nullptr, sf_close};
};

}  // namespace

DecodedSound decode_wav(const SoundJob& job) { return WavDecoder(job).decode(); }

}  // namespace dpdemo
