}  // namespace dpdemo
