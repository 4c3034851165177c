// What a browser lacks: devices, other processes, and the user's data. The rest of the program is the same.
#include "cli/commands.h"
#include "cli/run_config.h"
#include "core/error.h"
#include "data/formats.h"
#include "data/parallel.h"
#include "lab/ceilings.h"
#include "lab/class_numbers.h"
#include "lab/machine.h"
#include "lab/study_folder.h"
#include "links/cluster.h"
#include "runtime/executor.h"
#include "train/divergence.h"
#include "train/feed.h"
#include "train/resume.h"

namespace dpdemo {
namespace {

[[noreturn]] void no_devices() {
  fail(Failure::input, "this page has no devices to run on. It answers for a card that --card names.");
}

[[noreturn]] void no_data() {
  fail(Failure::input, "this page cannot read data or runs. Use --data synthetic, with --resolution.");
}

}  // namespace

// NOLINTBEGIN(readability-named-parameter, readability-convert-member-functions-to-static)
std::vector<std::string> run_forked(const Launch&, const LinkedBody&) { no_devices(); }
// NOLINTNEXTLINE(performance-unnecessary-value-param)
std::unique_ptr<Device> open_device(DeviceOptions, int, std::span<const DeviceOptions>) { no_devices(); }
Launched how_launched() { return {}; }
int run_in_cluster(double, const std::function<void(const Error&)>&, const std::function<int()>&) {
  no_devices();
}

bool nvidia_card_present() { return false; }
const DeviceSeat& Machine::seat(int) { no_devices(); }
const CudaMachine& Machine::cuda(const std::vector<int>&, double) { no_devices(); }
const std::vector<CardSeat>& Machine::cards(const std::vector<int>&) { no_devices(); }
std::vector<DeviceCeilings> measure_devices(const Hardware&, const std::vector<Precision>&, Effort) {
  no_devices();
}
LinkCeilings measure_link(const Hardware&, Effort) { no_devices(); }
JobResult run_job(const Job&) { no_devices(); }
// NOLINTNEXTLINE(performance-unnecessary-value-param)
void Executor::run(const Program&, const PortHandler&, PortHandler) { no_devices(); }
void Executor::drain() { no_devices(); }
void fail_if_ending_on_nan(const Job&, int64_t) { no_devices(); }
int decoding_threads(const Job&) { no_devices(); }

Answer train_command(const Options&, std::FILE*) { no_devices(); }
Answer sweep_command(const Options&, std::FILE*) { no_devices(); }
Answer claims_command(const Options&, std::FILE*) { no_devices(); }
Answer calibrate_command(const Options&, std::FILE*) { no_devices(); }
Answer eval_command(const Options&, std::FILE*) { no_devices(); }
Answer predict_command(const Options&, std::FILE*) { no_devices(); }
Answer generate_command(const Options&, std::FILE*) { no_devices(); }
Answer bench_command(const Options&, std::FILE*) { no_devices(); }
Answer doctor_command(const Options&, std::FILE*) { no_devices(); }

Found open_path(const DataRequest&) { no_data(); }
void read_images(const Images&, int64_t, int64_t, std::span<uint8_t>, int) { no_data(); }
void read_data_as_before(DataRequest&, const std::filesystem::path&) { no_data(); }
Options resumed_options(const Options&, std::vector<std::string>&) { no_data(); }
void keep_class_numbers(Dataset&, const RunConfig&, const Model&) {}  // generated classes have no others

std::filesystem::path report_folder(const std::string& out, const std::string&) {
  std::filesystem::create_directories(out);
  return out;
}
// NOLINTEND(readability-named-parameter, readability-convert-member-functions-to-static)

}  // namespace dpdemo
