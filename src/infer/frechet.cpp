#include "infer/frechet.h"

#include <Eigen/Eigenvalues>

#include "core/error.h"

namespace dpdemo {
namespace {

using Eigen::MatrixXd;
using Eigen::VectorXd;
using Solver = Eigen::SelfAdjointEigenSolver<MatrixXd>;

// Rounding can leave an eigenvalue of a singular matrix just below 0.
VectorXd roots_of_eigenvalues(const Solver& solver) {
  expect(solver.info() == Eigen::Success, "a covariance has eigenvalues");
  return solver.eigenvalues().cwiseMax(0).cwiseSqrt();
}

MatrixXd covariance_of(const Gaussian& gaussian) {
  return MatrixXd::Map(gaussian.covariance.data(), std::ssize(gaussian.mean), std::ssize(gaussian.mean));
}

}  // namespace

Gaussian fit_gaussian(std::span<const float> samples, int64_t dimensions) {
  const int64_t count = std::ssize(samples) / dimensions;
  expect(count >= 2, "a covariance has two samples or more");
  MatrixXd columns = Eigen::MatrixXf::Map(samples.data(), dimensions, count).cast<double>();
  const VectorXd mean = columns.rowwise().mean();
  columns.colwise() -= mean;
  const MatrixXd covariance = columns * columns.transpose() / static_cast<double>(count - 1);
  return {{mean.data(), mean.data() + mean.size()},
          {covariance.data(), covariance.data() + covariance.size()}};
}

// A B is not symmetric, but with A = R R' it has the same eigenvalues as R' B R, which is.
double frechet_distance(const Gaussian& a, const Gaussian& b) {
  expect(a.mean.size() == b.mean.size(), "both distributions have the same dimensions");
  const MatrixXd covariance_a = covariance_of(a);
  const MatrixXd covariance_b = covariance_of(b);
  const Solver of_a(covariance_a);
  const MatrixXd root = of_a.eigenvectors() * roots_of_eigenvalues(of_a).asDiagonal();
  const MatrixXd product = root.transpose() * covariance_b * root;

  double distance = covariance_a.trace() + covariance_b.trace() -
                    2 * roots_of_eigenvalues(Solver(product, Eigen::EigenvaluesOnly)).sum();
  for (size_t i = 0; i < a.mean.size(); ++i) distance += (a.mean[i] - b.mean[i]) * (a.mean[i] - b.mean[i]);
  return distance < 0 ? 0 : distance;
}

}  // namespace dpdemo
