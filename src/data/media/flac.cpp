#include <FLAC/stream_decoder.h>

#include <cmath>
#include <memory>

#include "core/error.h"
#include "data/media/decoders.h"

// libsndfile reads only 8, 16 and 24 bits, where FLAC allows any number from 4 to 32.
namespace dpdemo {
namespace {

class FlacDecoder {
 public:
  explicit FlacDecoder(const SoundJob& job) : job_(job), file_(job.file) {
    expect(flac_ && FLAC__stream_decoder_init_stream(flac_.get(), on_read, on_seek, on_tell, on_size,
                                                     on_at_end, on_frame, on_header, on_error,
                                                     this) == FLAC__STREAM_DECODER_INIT_STATUS_OK,
           "libFLAC starts");
  }

  DecodedSound decode() {
    if (!FLAC__stream_decoder_process_until_end_of_metadata(flac_.get()) || sound_.rate == 0) refuse();
    const bool knows_length = length_ > 0;  // a FLAC from a pipe does not
    sound_.frames = int64_t{sound_.rate} * job_.milliseconds / 1000;
    if (knows_length) sound_.frames = std::min(sound_.frames, length_);
    if (job_.needs_samples || !knows_length) {
      sound_.samples.reserve(sound_.frames);  // so that nothing is thrown from inside libFLAC
      while (std::ssize(sound_.samples) < sound_.frames &&
             FLAC__stream_decoder_get_state(flac_.get()) != FLAC__STREAM_DECODER_END_OF_STREAM) {
        if (!FLAC__stream_decoder_process_single(flac_.get())) break;
      }
      file_.rethrow();
      if (gap_ || (knows_length && std::ssize(sound_.samples) < sound_.frames)) refuse();
      sound_.frames = std::ssize(sound_.samples);
    }
    seeking_ = true;
    if (job_.checks_end && std::ssize(sound_.samples) < length_ &&
        !FLAC__stream_decoder_seek_absolute(flac_.get(), length_ - 1)) {
      refuse();
    }
    return std::move(sound_);
  }

 private:
  using Library = const FLAC__StreamDecoder*;

  [[noreturn]] void refuse() const {
    file_.rethrow();
    if (unsupported_)
      fail(Failure::input, "'{}' is a kind of FLAC that dpdemo does not read. Convert it to WAV.",
           job_.file.name());
    fail(Failure::input, "'{}' is truncated or damaged: it does not hold the sound that it promises. {}",
         job_.file.name(), get_it_again);
  }

  static FlacDecoder& of(void* self) { return *static_cast<FlacDecoder*>(self); }

  static void on_header(Library, const FLAC__StreamMetadata* block, void* self) {
    of(self).sound_.rate = static_cast<int>(block->data.stream_info.sample_rate);
    of(self).length_ = static_cast<int64_t>(block->data.stream_info.total_samples);
  }

  static FLAC__StreamDecoderWriteStatus on_frame(Library, const FLAC__Frame* frame,
                                                 const FLAC__int32* const channels[], void* self) {
    FlacDecoder& decoder = of(self);
    if (decoder.seeking_) return FLAC__STREAM_DECODER_WRITE_STATUS_CONTINUE;
    decoder.gap_ = decoder.lost_;
    const FLAC__FrameHeader& header = frame->header;
    const float scale = std::ldexp(1.0F, 1 - static_cast<int>(header.bits_per_sample));
    std::vector<float>& samples = decoder.sound_.samples;
    for (uint32_t i = 0; i < header.blocksize && std::ssize(samples) < decoder.sound_.frames; ++i) {
      float sum = 0;
      for (uint32_t c = 0; c < header.channels; ++c) sum += static_cast<float>(channels[c][i]) * scale;
      samples.push_back(sum / static_cast<float>(header.channels));
    }
    return FLAC__STREAM_DECODER_WRITE_STATUS_CONTINUE;
  }

  static void on_error(Library, FLAC__StreamDecoderErrorStatus status, void* self) {
    if (!of(self).lost_ && !of(self).seeking_)
      of(self).unsupported_ = status == FLAC__STREAM_DECODER_ERROR_STATUS_UNPARSEABLE_STREAM;
    of(self).lost_ = true;
  }

  static FLAC__StreamDecoderReadStatus on_read(Library, FLAC__byte to[], size_t* count, void* self) {
    *count = of(self).file_.read(to, static_cast<int64_t>(*count));
    return *count > 0 ? FLAC__STREAM_DECODER_READ_STATUS_CONTINUE
                      : FLAC__STREAM_DECODER_READ_STATUS_END_OF_STREAM;
  }

  static FLAC__StreamDecoderSeekStatus on_seek(Library, FLAC__uint64 offset, void* self) {
    of(self).file_.seek(static_cast<int64_t>(offset), SEEK_SET);
    return FLAC__STREAM_DECODER_SEEK_STATUS_OK;
  }

  static FLAC__StreamDecoderTellStatus on_tell(Library, FLAC__uint64* offset, void* self) {
    *offset = of(self).file_.position();
    return FLAC__STREAM_DECODER_TELL_STATUS_OK;
  }

  static FLAC__StreamDecoderLengthStatus on_size(Library, FLAC__uint64* size, void* self) {
    *size = of(self).file_.size();
    return FLAC__STREAM_DECODER_LENGTH_STATUS_OK;
  }

  static FLAC__bool on_at_end(Library, void* self) {
    return of(self).file_.position() == of(self).file_.size();
  }

  const SoundJob& job_;
  InputCursor file_;
  DecodedSound sound_;
  int64_t length_ = 0;
  bool lost_ = false;  // bytes were not a frame, as a tag at the end is not
  bool gap_ = false;   // and sound followed them
  bool unsupported_ = false;
  bool seeking_ = false;
  std::unique_ptr<FLAC__StreamDecoder, decltype(&FLAC__stream_decoder_delete)> flac_{
      FLAC__stream_decoder_new(), FLAC__stream_decoder_delete};
};

}  // namespace

DecodedSound decode_flac(const SoundJob& job) { return FlacDecoder(job).decode(); }

}  // namespace dpdemo
