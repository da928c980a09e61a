// What the NCCL transport learns of its network, and what it tells NCCL, on four ranks.
#include <gmock/gmock.h>

#include <cstdlib>
#include <set>

#include "longhaul/base/text.hpp"

#include "comm/choice.hpp"
#include "fake_nccl.hpp"
#include "lazy_device.hpp"
#include "support/mpi.hpp"
#include "support/scratch.hpp"

namespace longhaul::comm {
namespace {

using testing::AllOf;
using testing::HasSubstr;

constexpr const char* kEthernet = R"(<net name="eth0" dev="0" latency="0" speed="25000" port="0" gdr="0"/>)";
constexpr const char* kIpOverIb = R"(<net name="ibp5s0" dev="0" latency="0" speed="200000" port="0" gdr="0"/>)";
constexpr const char* kInfiniBand = R"(<net name="ibp5s0" dev="0" latency="0" speed="200000" port="1" gdr="0"/>)";

class NcclNetwork : public testing::Test {
 protected:
  NcclNetwork() {
    for (const char* name : {"NCCL_NET", "NCCL_IB_DISABLE", "NCCL_IB_HCA", "NCCL_HOSTID"}) unsetenv(name);
  }

  void add_card(const std::string& name, const std::string& state, const std::string& rate, bool is_real = true) const {
    const std::string card = "class/infiniband/" + name;
    sysfs.write(card + "/ports/1/state", state + '\n');
    sysfs.write(card + "/ports/1/rate", rate + '\n');
    if (is_real) sysfs.write(card + "/device/vendor", "0x15b3\n");
  }

  Network network_with(const std::string& net, int nodes = 2, bool shares_gpus = false) const {
    const test::FakeSite site{.net = net, .nodes = nodes, .shares_gpus = shares_gpus, .sysfs = sysfs.path()};
    return test::open_fake_nccl_transport(cluster, device, site)->network();
  }

  const cluster::Cluster& cluster = test::mpi_cluster();
  const test::LazyDevice device;
  const test::Scratch sysfs;
};

TEST_F(NcclNetwork, SocketsAreAFaultOnlyBetweenNodesWithAFasterCard) {
  add_card("mlx5_1", "1: DOWN", "200 Gb/sec (4X HDR)");
  add_card("irdma0", "4: ACTIVE", "10 Gb/sec (1X QDR)");
  add_card("rxe0", "4: ACTIVE", "25 Gb/sec (1X EDR)", false);
  EXPECT_EQ(network_with(kEthernet).name, "sockets on eth0");
  EXPECT_EQ(network_with(kEthernet).fault, "");

  add_card("ibp5s0", "4: ACTIVE", "200 Gb/sec (4X HDR)");
  for (const char* net : {kEthernet, kIpOverIb}) {
    EXPECT_THAT(network_with(net).fault, AllOf(HasSubstr("and not ibp5s0. "), HasSubstr("libibverbs")));
    EXPECT_EQ(network_with(net, 1).fault, "");
  }
  EXPECT_EQ(network_with(kInfiniBand).name, "RDMA on ibp5s0");
  EXPECT_EQ(network_with(kInfiniBand).fault, "");
  setenv("NCCL_IB_DISABLE", "1", 1);
  EXPECT_THAT(network_with(kEthernet).fault, HasSubstr("NCCL_IB_DISABLE, which is set to 1"));
}

TEST_F(NcclNetwork, ACardThatIsListedButNotUsedHidesNoSockets) {
  add_card("mlx5_0", "4: ACTIVE", "200 Gb/sec (4X HDR)");
  const Network network =
      network_with(str(R"(<net name="mlx5_0" dev="0" speed="200000" port="1" gdr="1" net="0" gin="1"/>)", '\n',
                       R"(<net name="eth0" dev="0" speed="25000" port="0" gdr="0" net="1"/>)"));
  EXPECT_EQ(network.name, "sockets on eth0");
  EXPECT_EQ(network.bytes_per_second, 25e9 / 8);
  EXPECT_THAT(network.fault, HasSubstr("and not mlx5_0. "));
}

TEST_F(NcclNetwork, EveryRankHearsOfTheOneOnSockets) {
  add_card("ibp5s0", "4: ACTIVE", "200 Gb/sec (4X HDR)");
  const Network network = network_with(cluster.world().rank() == 2 ? kEthernet : kInfiniBand);
  EXPECT_EQ(network.name, str("RDMA on ibp5s0; on ", cluster.host(2), ", sockets on eth0"));
  EXPECT_THAT(network.fault, testing::StartsWith(str("on ", cluster.host(2), ", NCCL uses slow sockets")));
}

TEST_F(NcclNetwork, LeavesTheUsersDumpFileAsItWas) {
  network_with(kEthernet);
  EXPECT_EQ(std::getenv("NCCL_TOPO_DUMP_FILE"), nullptr);
  const std::string file = sysfs.path() / "topology.xml";
  setenv("NCCL_TOPO_DUMP_FILE", file.c_str(), 1);
  EXPECT_EQ(network_with(kEthernet).name, "sockets on eth0");
  EXPECT_STREQ(std::getenv("NCCL_TOPO_DUMP_FILE"), file.c_str());
  unsetenv("NCCL_TOPO_DUMP_FILE");
}

TEST_F(NcclNetwork, RanksOnOneGpuPoseAsHostsOnLoopback) {
  network_with(kEthernet, 1);
  EXPECT_EQ(std::getenv("NCCL_HOSTID"), nullptr);
  network_with(kEthernet, 2, true);
  EXPECT_EQ(std::getenv("NCCL_NET"), nullptr);  // between nodes, loopback would not do

  add_card("ibp5s0", "4: ACTIVE", "200 Gb/sec (4X HDR)");
  EXPECT_EQ(network_with(kEthernet, 1, true).fault, "");
  EXPECT_STREQ(std::getenv("NCCL_SOCKET_IFNAME"), "lo");
  const std::vector<std::string> hosts = cluster.world().all_gather("comparing", std::getenv("NCCL_HOSTID"));
  EXPECT_EQ(std::set(hosts.begin(), hosts.end()).size(), 4U);
}

TEST(GpuFiles, AreThoseWithANumber) {
  const test::Scratch devices;
  for (const char* name : {"nvidia2", "nvidia10", "nvidiactl", "nvidia-uvm"}) devices.write(name, "");
  EXPECT_EQ(usable_gpu_files(devices.path()), "nvidia2 nvidia10 ");
}

}  // namespace
}  // namespace longhaul::comm
