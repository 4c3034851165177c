#pragma once

#include <vector>

#include "data/input.h"

// WAV and FLAC files. Failures are of the kind Failure::input, and name the file.
namespace dpdemo {

struct Recording {
  int rate = 0;                // samples a second
  std::vector<float> samples;  // the mean of the channels
};

struct RecordingInfo {
  int rate = 0;
  int milliseconds = 0;  // at most longest_clip_milliseconds
};

// The recording's start, or all of a shorter one.
Recording read_recording(Input& file, int milliseconds);

// Reads the header and the last sample, and if `thorough` also all that could be heard.
RecordingInfo check_recording(Input& file, bool thorough);

}  // namespace dpdemo
