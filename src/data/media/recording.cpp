#include "data/media/recording.h"

#include "core/error.h"
#include "data/file_kind.h"
#include "data/media/decoders.h"

namespace dpdemo {
namespace {

constexpr int lowest_rate = 4'000;
constexpr int highest_rate = 768'000;

DecodedSound decode_by_kind(const SoundJob& job) {
  const std::string& name = job.file.name();
  const std::vector<uint8_t> start = job.file.head(telling_bytes);
  if (kind_of(start) == FileKind::wav) return decode_wav(job);
  // Taggers put MP3's kind of tag before a FLAC too, and libFLAC passes over it.
  if (kind_of(start) == FileKind::flac || (as_text(start).starts_with("ID3") && name.ends_with(".flac")))
    return decode_flac(job);
  if (start.empty()) fail(Failure::input, "'{}' is empty. {}", name, get_it_again);
  if (const auto kind = unreadable_kind(start)) fail(Failure::input, "'{}' is {}", name, *kind);
  fail(Failure::input, "'{}' is not a WAV or FLAC recording. Convert it to one of those.", name);
}

DecodedSound decode_sound(const SoundJob& job) {
  DecodedSound sound = decode_by_kind(job);
  if (sound.rate < lowest_rate || sound.rate > highest_rate) {
    fail(Failure::input, "'{}' has {} samples a second. Resample it to between {} and {}.", job.file.name(),
         sound.rate, lowest_rate, highest_rate);
  }
  if (sound.frames < 1)
    fail(Failure::input, "'{}' is empty: it has no samples. {}", job.file.name(), get_it_again);
  return sound;
}

}  // namespace

Recording read_recording(Input& file, int milliseconds) {
  DecodedSound sound = decode_sound({file, milliseconds});
  return {sound.rate, std::move(sound.samples)};
}

RecordingInfo check_recording(Input& file, bool thorough) {
  const DecodedSound sound = decode_sound({file, longest_clip_milliseconds, thorough, /*checks_end=*/true});
  return {sound.rate, static_cast<int>(sound.frames * 1000 / sound.rate)};
}

}  // namespace dpdemo
