#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "data/media/decoders.h"

namespace dpdemo {
namespace {

// Also reads an animation's first frame, which may cover only part of the canvas.
void read_pixels(const DecodeJob& job, const WebPDemuxer* file, Decoded& result) {
  WebPIterator frame;
  if (WebPDemuxGetFrame(file, 1, &frame) == 0) job.fail_damaged("it has no frame");
  const int channels = frame.has_alpha != 0 ? 4 : 3;
  Raster& picture = result.picture;
  picture.shape = {result.info.height, result.info.width, channels};
  picture.pixels.assign(picture.shape.bytes(), 255);

  const int row_bytes = picture.shape.width * channels;
  const size_t start = int64_t{frame.y_offset} * row_bytes + frame.x_offset * channels;
  const auto decode = channels == 4 ? WebPDecodeRGBAInto : WebPDecodeRGBInto;
  const bool decoded = start < picture.pixels.size() &&
                       decode(frame.fragment.bytes, frame.fragment.size, &picture.pixels[start],
                              picture.pixels.size() - start, row_bytes) != nullptr;
  WebPDemuxReleaseIterator(&frame);
  if (!decoded) job.fail_damaged("its pixels do not decode");
}

}  // namespace

Decoded decode_webp(const DecodeJob& job) {
  WebPBitstreamFeatures features;
  const VP8StatusCode status = WebPGetFeatures(job.bytes.data(), job.bytes.size(), &features);
  if (status == VP8_STATUS_NOT_ENOUGH_DATA) job.fail_truncated();
  if (status == VP8_STATUS_UNSUPPORTED_FEATURE) job.fail_unsupported("WebP", "libwebp lacks its coding");
  if (status != VP8_STATUS_OK) job.fail_damaged("its header is wrong");
  Decoded result{job.sized(features.height, features.width, /*colour=*/true)};
  if (job.header_only) return result;

  const WebPData data{job.bytes.data(), job.bytes.size()};
  WebPDemuxState state = WEBP_DEMUX_PARSE_ERROR;
  const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> file(WebPDemuxPartial(&data, &state),
                                                                      WebPDemuxDelete);
  if (state == WEBP_DEMUX_PARSE_ERROR) job.fail_damaged("its chunks do not fit together");
  if (state != WEBP_DEMUX_DONE || !file) job.fail_truncated();
  read_pixels(job, file.get(), result);

  if (WebPChunkIterator exif; WebPDemuxGetChunk(file.get(), "EXIF", 1, &exif) != 0) {
    result.orientation = exif_orientation({exif.chunk.bytes, exif.chunk.size});
    WebPDemuxReleaseChunkIterator(&exif);
  }
  return result;
}

}  // namespace dpdemo
