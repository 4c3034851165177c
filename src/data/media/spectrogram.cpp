#include "data/media/spectrogram.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <numbers>
#include <unsupported/Eigen/FFT>

namespace dpdemo {
namespace {

constexpr double window_seconds = 0.032;
constexpr float range_decibels = 80;

// HTK's mel scale, on which equal steps sound equally far apart.
double to_mel(double hertz) { return 2595 * std::log10(1 + hertz / 700); }
double to_hertz(double mel) { return 700 * (std::pow(10, mel / 2595) - 1); }

struct Band {
  int first_bin = 0;
  std::vector<float> weights;
};

// Triangles of height 1, each reaching to its neighbours' peaks.
std::vector<Band> mel_filters(int rate, int fft_size, int top_hertz) {
  const auto edge = [&](int i) {
    return to_hertz(to_mel(top_hertz) * i / (mel_bands + 1)) * fft_size / rate;
  };
  std::vector<Band> bands(mel_bands);
  for (int i = 0; i < mel_bands; ++i) {
    const double low = edge(i);
    const double peak = edge(i + 1);
    const double high = edge(i + 2);
    bands[i].first_bin = static_cast<int>(std::ceil(low));
    for (int bin = bands[i].first_bin; bin < high && bin <= fft_size / 2; ++bin) {
      bands[i].weights.push_back(
          static_cast<float>(std::min((bin - low) / (peak - low), (high - bin) / (high - peak))));
    }
  }
  return bands;
}

std::vector<float> hann_window(int64_t size) {
  std::vector<float> window(size);
  for (int i = 0; i < size; ++i) {
    window[i] =
        static_cast<float>(0.5 - 0.5 * std::cos(2 * std::numbers::pi * i / static_cast<double>(size)));
  }
  return window;
}

// [mel_bands, frames], the highest band first.
std::vector<float> band_powers(const Recording& recording, int frames, int top_hertz) {
  const std::vector<float> window = hann_window(std::lround(window_seconds * recording.rate));
  const auto fft_size = static_cast<int>(std::bit_ceil(window.size()));
  const std::vector<Band> bands = mel_filters(recording.rate, fft_size, top_hertz);

  Eigen::FFT<float> fft;
  fft.SetFlag(Eigen::FFT<float>::HalfSpectrum);
  std::vector<float> windowed(fft_size);
  std::vector<std::complex<float>> spectrum(fft_size / 2 + 1);
  std::vector<float> powers(mel_bands * frames);
  for (int64_t frame = 0; frame < frames; ++frame) {
    const int64_t first = frame * frame_milliseconds * recording.rate / 1000 - std::ssize(window) / 2;
    if (first >= std::ssize(recording.samples)) break;  // the rest is silence
    for (int64_t i = 0; i < std::ssize(window); ++i) {
      const bool inside = first + i >= 0 && first + i < std::ssize(recording.samples);
      windowed[i] = inside ? window[i] * recording.samples[first + i] : 0;
    }
    fft.fwd(spectrum.data(), windowed.data(), fft_size);
    for (int i = 0; i < mel_bands; ++i) {
      float power = 0;
      int bin = bands[i].first_bin;
      for (const float weight : bands[i].weights) power += weight * std::norm(spectrum[bin++]);
      powers[(mel_bands - 1 - i) * frames + frame] = power;
    }
  }
  return powers;
}

}  // namespace

Raster log_mel_spectrogram(const Recording& recording, int milliseconds, int top_hertz) {
  const int frames = std::max(milliseconds / frame_milliseconds, 1);
  const std::vector<float> powers = band_powers(recording, frames, top_hertz);
  const float loudest = std::ranges::max(powers);

  Raster picture{{mel_bands, frames, 1}, std::vector<uint8_t>(powers.size())};
  std::ranges::transform(powers, picture.pixels.begin(), [&](float power) {
    const float decibels = power > 0 ? 10 * std::log10(power / loudest) : -range_decibels;
    return static_cast<uint8_t>(std::lround(255 * std::max(1 + decibels / range_decibels, 0.0F)));
  });
  return picture;
}

}  // namespace dpdemo
