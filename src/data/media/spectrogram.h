#pragma once

#include "data/media/picture.h"
#include "data/media/recording.h"

namespace dpdemo {

inline constexpr int mel_bands = 64;
inline constexpr int frame_milliseconds = 10;

// A grey picture of the first `milliseconds`, with a column for each frame and a row for each band, the
// lowest at the bottom. 255 is its loudest cell, and 0 is 80 dB below that.
//
// Windows are measured in seconds and bands in hertz, so recordings of any rate give nearly the same picture,
// and none needs resampling.
Raster log_mel_spectrogram(const Recording& recording, int milliseconds, int top_hertz);

}  // namespace dpdemo
