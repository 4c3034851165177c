#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace dpdemo {

// A normal distribution in several dimensions.
struct Gaussian {
  std::vector<double> mean;
  std::vector<double> covariance;  // symmetric, with a row for each dimension
};

// From at least two samples, end to end. The covariance is the unbiased one.
Gaussian fit_gaussian(std::span<const float> samples, int64_t dimensions);

// |mean_a - mean_b|^2 + trace(A + B - 2 sqrt(A B)) for the covariances A and B, which may be singular.
// Strictly it is the distance's square, which is what papers on GANs report.
double frechet_distance(const Gaussian& a, const Gaussian& b);

}  // namespace dpdemo
