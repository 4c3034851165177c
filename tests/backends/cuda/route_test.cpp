#include "backends/cuda/route.h"

#include <cstdlib>

#include "tests/backends/cuda/helpers.h"

namespace dpdemo::cuda {
namespace {

using Cables = emulation::Wiring;

class CudaRoutes : public EmulatedTest {
 protected:
  // Connects two ranks, and checks both what the route is called and that it carries a sum.
  static void expect_route(
      Route asked, Cables cables, const std::string& route, const Task& also = [] {}) {
    on_ranks(2, {.link = cables}, [&](Link& host) {
      expect_route(host, {.index = host.rank(), .route = asked}, route);
      also();
    });
  }

  static void expect_route(Link& host, const DeviceOptions& options, const std::string& route) {
    const auto device = open_device(options);
    const Array data = floats_on(*device, {1});
    emulation::fail_call(route.starts_with("NCCL") ? "cudaLaunchHostFunc" : "ncclCommInitRankConfig");
    device->connect(host, {host.everyone()});
    device->link().all_reduce(data.as<float>(), 1, host.everyone());
    EXPECT_THAT(read_floats(*device, data), testing::ElementsAre(host.size()));
    EXPECT_EQ(device->route(), route);
  }
};

TEST_F(CudaRoutes, AutoTakesWhatThereIs) {
  expect_route(Route::automatic, Cables::nvlink, "NCCL over NVLink", [] {
    EXPECT_STREQ(getenv("NCCL_RUNTIME_CONNECT"), "0");
    EXPECT_STREQ(getenv("NCCL_GRAPH_REGISTER"), "0");
  });
  expect_route(Route::automatic, Cables::pcie, "NCCL over PCIe, with peer access where NCCL prefers it");
  expect_route(Route::automatic, Cables::none, "NCCL over PCIe, through host memory");
}

TEST_F(CudaRoutes, NvlinkNeedsABridge) {
  expect_route(Route::nvlink, Cables::nvlink, "NCCL over NVLink");
  on_ranks(2, {.link = Cables::pcie}, [](Link& host) {
    const auto device = open_device({.index = host.rank(), .route = Route::nvlink});
    EXPECT_THAT([&] { device->connect(host, {}); }, fails_with(Failure::device, "no NVLink"));
  });
}

TEST_F(CudaRoutes, PcieHasPeerAccessOnlyWhereThereIsNoBridge) {
  expect_route(Route::pcie, Cables::pcie, "NCCL over PCIe, with peer access", [] {
    EXPECT_STREQ(getenv("NCCL_P2P_LEVEL"), "SYS");
    EXPECT_EQ(getenv("NCCL_P2P_DISABLE"), nullptr);
  });
  expect_route(Route::pcie, Cables::nvlink, "NCCL over PCIe, through host memory", [] {
    EXPECT_STREQ(getenv("NCCL_P2P_DISABLE"), "1");
    EXPECT_STREQ(getenv("NCCL_NVLS_ENABLE"), "0");
  });
}

TEST_F(CudaRoutes, HostLeavesNcclAlone) {
  expect_route(Route::host, Cables::nvlink, "host link, through pinned memory");
}

TEST_F(CudaRoutes, OneRankStartsNoNccl) {
  on_ranks(1, {}, [](Link& host) { expect_route(host, {}, "none"); });
}

TEST_F(CudaRoutes, RanksThatShareACardTakeTheHostRoute) {
  on_ranks(3, {}, [](Link& host) {
    expect_route(host, {.index = host.rank() % 2}, "host link, through pinned memory");
  });
}

TEST_F(CudaRoutes, RanksThatPoseAsTwoMachinesUseNcclOnOneCard) {
  on_ranks(2, {}, [](Link& host) {
    setenv("NCCL_HOSTID", host.rank() == 0 ? "first" : "second", 1);
    expect_route(host, {}, "NCCL over the network");
  });
}

TEST_F(CudaRoutes, RanksThatMayOpenOnlyTheirOwnCardsGoThroughHostMemory) {
  on_ranks(2, {}, [](Link& host) {
    emulation::reset({.confined_to = host.rank()});
    EXPECT_THAT([&] { open_device({.route = Route::nvlink})->connect(host, {}); },
                fails_with(Failure::device, "--gpu-bind=none"));
    expect_route(host, {},
                 "NCCL over PCIe, through host memory (each process may open only its own card; with srun, "
                 "--gpu-bind=none lifts that)");
  });
}

TEST_F(CudaRoutes, AnNcclThatIsTooOldIsRefusedAndTheHostLinkStillWorks) {
  on_ranks(2, {.nccl_version = 22105}, [](Link& host) {
    EXPECT_THAT([&] { open_device({.index = host.rank()})->connect(host, {}); },
                fails_with(Failure::device, "NCCL 2.21.5 is too old"));
    expect_route(host, {.index = host.rank(), .route = Route::host}, "host link, through pinned memory");
  });
  on_ranks(2, {.nccl_version = 22203},
           [](Link& host) { expect_route(host, {.index = host.rank()}, "NCCL over NVLink"); });
}

TEST_F(CudaRoutes, MixedWiringIsDescribed) {
  EXPECT_EQ(choose_route(Route::nvlink, {.pairs = 6, .with_nvlink = 2, .with_peer_access = 6}).description,
            "NCCL over NVLink and PCIe");
  EXPECT_EQ(choose_route(Route::automatic,
                         {.pairs = 6, .on_two_machines = 4, .with_nvlink = 2, .with_peer_access = 2})
                .description,
            "NCCL over the network and NVLink");
}

TEST_F(CudaRoutes, TheUsersNcclSettingsAreReported) {
  const Wiring bridged{.pairs = 1, .with_nvlink = 1, .with_peer_access = 1};
  setenv("NCCL_P2P_DISABLE", "1", 1);
  EXPECT_EQ(choose_route(Route::automatic, bridged).description, "NCCL over PCIe, through host memory");
  EXPECT_THAT([&] { choose_route(Route::nvlink, bridged); }, fails_with(Failure::device, "NCCL_P2P_DISABLE"));
}

}  // namespace
}  // namespace dpdemo::cuda
