#include "data/safetensors.h"

#include <sys/resource.h>

#include <csignal>
#include <sstream>

#include "tests/data/helpers.h"

namespace dpdemo {
namespace {

using testing::ElementsAre;
using testing::Pair;

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

std::string file_bytes(const std::string& header, const std::string& data) {
  return bytes_of<uint64_t>({header.size()}) + header + data;
}

std::string entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  const std::string& offsets) {
  return fmt::format(R"("{}":{{"data_offsets":[{}],"dtype":"{}","shape":[{}]}})", name, offsets, dtype,
                     shape);
}

std::string object(const std::vector<std::string>& entries) {
  std::string text;
  for (const std::string& one : entries) text += (text.empty() ? "{" : ",") + one;
  return text + "}";
}

class Safetensors : public FileTest {
 protected:
  void expect_file_refused(const std::string& bytes, const std::string& cause) {
    const auto path = write("weights.safetensors", bytes);
    expect_refused([&] { const SafetensorsReader reader(path); }, path.string(), cause);
  }

  void expect_header_refused(const std::vector<std::string>& entries, const std::string& cause) {
    expect_file_refused(file_bytes(object(entries), "12345678"), cause);
  }
};

TEST_F(Safetensors, ReadsEachFloatingPointTypeAndListsIntegers) {
  const std::string header = object({R"("__metadata__":{"format":"pt"})", entry("steps", "I64", "", "0,8"),
                                     entry("d", "F64", "1", "8,16"), entry("f", "F32", "1,2", "16,24"),
                                     entry("none", "F32", "3,0", "16,16"), entry("h", "F16", "2", "24,28"),
                                     entry("b", "BF16", "2", "28,32")});
  const std::string data = bytes_of<int64_t>({7}) + bytes_of<double>({0.25}) + bytes_of<float>({1.5F, -2}) +
                           bytes_of<uint16_t>({0x3c00, 0xc100, 0x3f80, 0xc020});
  const SafetensorsReader reader(write("weights", file_bytes(header, data)));
  EXPECT_EQ(reader.tensors(),
            (std::vector<StoredTensor>{
                {"steps", {}}, {"d", {1}}, {"none", {3, 0}}, {"f", {1, 2}}, {"h", {2}}, {"b", {2}}}));
  EXPECT_THAT(reader.metadata(), ElementsAre(Pair("format", "pt")));
  EXPECT_THAT(reader.read("d"), ElementsAre(0.25F));
  EXPECT_THAT(reader.read("f"), ElementsAre(1.5F, -2));
  EXPECT_THAT(reader.read("h"), ElementsAre(1, -2.5F));
  EXPECT_THAT(reader.read("b"), ElementsAre(1, -2.5F));
  EXPECT_TRUE(reader.read("none").empty());
  expect_refused([&] { reader.read("steps"); }, "'steps'", "I64");
  expect_refused([&] { reader.read("fc.bias"); }, "'fc.bias'", "no tensor");
}

TEST_F(Safetensors, SeveralWritersFillOneFile) {
  const auto path = write("weights", std::string(1000, 'x'));
  SafetensorsWriter::create(path, {{"w", {2, 1}}, {"scalar", {}}}, {{"model", "cnn"}});
  SafetensorsWriter first(path);
  SafetensorsWriter second(path);
  second.write("scalar", std::vector<float>{3});
  first.write("w", std::vector<float>{1, 2});
  EXPECT_THROW(first.write("w", std::vector<float>{1, 2, 3}), Error);
  EXPECT_THROW(first.write("other", std::vector<float>{1}), Error);
  first.close();
  second.close();

  std::string header = object({R"("__metadata__":{"model":"cnn"})", entry("scalar", "F32", "", "8,12"),
                               entry("w", "F32", "2,1", "0,8")});
  header.resize(round_up(std::ssize(header), 8), ' ');
  std::ostringstream written;
  written << std::ifstream(path).rdbuf();
  EXPECT_EQ(written.str(), file_bytes(header, bytes_of<float>({1, 2, 3})));
}

TEST_F(Safetensors, AFailedWriteNamesTheFile) {
  const auto path = folder_ / "weights";
  SafetensorsWriter::create(path, {{"w", {10000}}}, {});
  const auto write_past_limit = [&] {
    const rlimit limit{4096, 4096};
    if (std::signal(SIGXFSZ, SIG_IGN) == SIG_ERR || setrlimit(RLIMIT_FSIZE, &limit) != 0) std::_Exit(2);
    try {
      SafetensorsWriter(path).write("w", std::vector<float>(10000));
    } catch (const Error& error) {
      fmt::print(stderr, "{}\n", error.what());
      std::_Exit(1);
    }
  };
  EXPECT_EXIT(write_past_limit(), testing::ExitedWithCode(1), "cannot write '.*weights'");
  expect_refused([&] { SafetensorsWriter::create(folder_ / "no" / "w", {}, {}); }, "no/w", "cannot create");
}

TEST_F(Safetensors, RefusesAFileCutAtAnyByte) {
  const std::string whole = file_bytes(object({entry("w", "F32", "2", "0,8")}), "12345678");
  expect_file_refused("", "empty");
  for (size_t size = 1; size < whole.size(); ++size) expect_file_refused(whole.substr(0, size), "truncated");
}

TEST_F(Safetensors, SaysWhatAnotherKindOfFileIs) {
  expect_file_refused("PK\x03\x04....archive/data.pkl", "torch.load(");
  expect_file_refused("\x80\x02\x8a\x0al\xfc\x9c\x46\xf9 j\xa8P\x19.", "pickle");
  expect_file_refused("<!doctype html><html></html>", "web page");
  expect_file_refused("version https://example.org/spec/v1\n", "git lfs pull");
  expect_file_refused(std::string(100, '\0'), "not a safetensors file");
  expect_refused([&] { const SafetensorsReader reader(folder_); }, folder_.string(), "a folder");
  expect_refused([&] { const SafetensorsReader reader(folder_ / "none"); }, "none", "cannot open");
}

TEST_F(Safetensors, RefusesAHeaderThatDoesNotDescribeTheFile) {
  expect_header_refused({"oops"}, "not valid JSON");
  expect_header_refused({R"("w":3)"}, "'w' lacks");
  expect_header_refused({entry("w", "F32", "-2", "0,8")}, "'w' lacks");
  expect_header_refused({entry("w", "F32", "2.0", "0,8")}, "'w' lacks");
  expect_header_refused({entry("w", "F32", "2", "8")}, "'w' lacks");
  expect_header_refused({entry("w", "F32", "2", "0,18446744073709551615")}, "'w' lacks");
  expect_header_refused({entry("w", "F128", "2", "0,8")}, "F128");
  expect_header_refused({entry("w", "F32", "4294967296,4294967296", "0,0")}, "impossibly large");
  expect_header_refused({entry("w", "F32", "3", "0,8")}, "does not match");
  expect_header_refused({entry("w", "F32", "1", "4,8")}, "does not start where");
  expect_header_refused({entry("v", "F32", "2", "0,8"), entry("w", "F32", "2", "0,8")},
                        "does not start where");
  expect_header_refused({entry("w", "F32", "1", "0,4")}, "4 B follow");
  expect_header_refused({R"("__metadata__":{"epoch":3})"}, "metadata");
}

}  // namespace
}  // namespace dpdemo
