// Goes through every flag of every command. Each must change what the command does, or be noted as ignored,
// or be refused by name. One that is noted must change nothing.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <regex>
#include <set>

#include "core/text.h"
#include "tests/cli/help.h"

namespace dpdemo::test {
namespace {

struct Sample {
  std::string value;
  std::string context;  // other flags, with which it is tried a second time since it depends on them
};

const std::string two = "--gpus 2";
const std::string pipeline = "--gpus 2 --mode model --micro-batch 1";
const std::string styled = "--model stylegan2-f --width 0.016 --batch 2 --steps 2";

// A value for each flag that differs from its default, and from those of the commands below.
// clang-format off
const std::map<std::string, Sample> samples{
    {"gpus", {"3"}}, {"devices", {"1"}}, {"share-gpu", {"", two}}, {"backend", {"cuda"}}, {"cores", {"2"}},
    {"memory", {"1MiB"}}, {"card", {"t4"}}, {"cards-file", {"cards.toml", "--card rtx3090"}},
    {"link", {"nvlink", two}}, {"link-speed", {"1GB/s", two}}, {"workspace", {"1KiB"}}, {"deterministic", {}},
    {"no-cuda-graph", {}}, {"timeout", {"99"}}, {"framework", {"pytorch"}}, {"gpus-per-node", {"1", two}},
    {"network", {"1Gb/s", two + " --gpus-per-node 1"}}, {"fuse", {"on"}},

    {"mode", {"sharded", two}}, {"batch", {"6"}}, {"micro-batch", {"1"}}, {"shares", {"1"}},
    {"stages", {"2", two}}, {"schedule", {"naive", pipeline}}, {"split", {"fc2", pipeline}},
    {"sync-bn", {"", two}}, {"recompute", {}}, {"zero", {"3", two}}, {"tensor", {"2", two}},
    {"link-precision", {"bf16", two}}, {"buckets", {"2", two}},

    {"model", {"other.toml"}}, {"data", {"more"}}, {"labels", {"labels.csv"}},
    {"skip-bad", {"", "--data broken"}}, {"resolution", {"6"}}, {"channels", {"1"}}, {"steps", {"4"}},
    {"epochs", {"2"}}, {"precision", {"fp16"}}, {"loss-scale", {"8", "--precision fp16"}},
    {"optimizer", {"adam"}}, {"lr", {"0.2"}}, {"momentum", {"0.5"}}, {"weight-decay", {"0.1"}},
    {"lr-schedule", {"constant"}}, {"seed", {"1"}}, {"no-shuffle", {}}, {"augment", {"flip"}},
    {"normalize", {"imagenet"}}, {"init", {"run/model.safetensors"}}, {"freeze", {"backbone"}},
    {"cache", {"out/cache"}}, {"warmup", {"2"}}, {"clip-grad", {"0.01"}}, {"label-smoothing", {"0.2"}},
    {"eval-every", {"1"}}, {"patience", {"1"}}, {"best", {}}, {"classes", {"names.txt"}},

    {"width", {"0.03", styled}}, {"r1-gamma", {"900", styled}}, {"average-images", {"4", styled}},
    {"ada-images", {"9", styled}}, {"sample-every", {"1", styled}}, {"clamp", {"0.5", styled}},
    {"style-mixing", {"0", styled}},

    {"config", {"settings.toml"}}, {"out", {"out/other"}}, {"resume", {"run"}}, {"checkpoint-every", {"1"}},
    {"checkpoint-minutes", {"9"}}, {"no-baseline", {"", two}}, {"json", {"=false"}}, {"profile", {}},
    {"trace", {}}, {"save", {"out/constants.csv"}}, {"programs", {}}, {"compare", {"precision=fp32,fp16"}},
    {"device-batch", {"3"}}, {"repeats", {"2"}}, {"cloud-rate", {"2"}}, {"cloud-card", {"t4", "--cloud-rate 2"}},
    {"power-rate", {"1", "--cloud-rate 2"}}, {"no-verify", {}}, {"probe", {}}, {"may-change", {"lr"}},
    {"goal-idle", {"50"}}, {"goal-speed", {"9"}}, {"quick", {}}, {"images", {"1"}}, {"judge", {"run"}},
    {"calibrate", {"more", "--precision int8"}}, {"top", {"1"}}, {"features", {"out/a.npy"}},
    {"logits", {"out/b.npy"}}, {"seeds", {"7"}}, {"truncation", {"0.5"}}, {"budget", {"9"}}, {"all", {}},
    {"csv", {"out/c.csv"}}, {"no-remedies", {"", "--memory 1MiB"}}, {"measure", {}}, {"seconds", {"9"}}};
// clang-format on

struct Scene {
  std::string name;
  std::string command;
  std::string arguments;
  // Flags that work here, but that no output can show: they change only the time, or would act on a fault.
  std::string unseen;
  std::map<std::string, std::string> values;  // for flags whose sample is what this scene has already
  bool emulated = false;
};

void PrintTo(const Scene& scene, std::ostream* out) { *out << scene.name; }

// What differs from one run on the CPU to the next.
void drop_measurements(nlohmann::json& value) {
  static const std::regex measured(
      ".*(second|speedup$|efficiency|spread|peak|idle_share|_split|advice|noisy|free_bytes|profile|value).*");
  if (!value.is_structured()) return;
  for (const auto& [key, item] : value.items()) {
    const bool free_memory = key == "capacity_bytes" && item > (int64_t{2} << 30);  // no cap here is so high
    if (free_memory || (!item.is_null() && std::regex_match(key, measured))) item = "measured";
    // A sweep caps each run at what was free a moment before, which may be more or less than is free now.
    if (key == "capacity_source" &&
        std::regex_search(item.get<std::string>(), std::regex("free RAM|--memory")))
      item = "measured";
    if (key == "proof") item = item.get<std::string>().substr(0, 8);
    drop_measurements(item);
  }
}

std::string steady_text(const std::string& json_text) {
  // The commands that `cards` recommends pass on the flags that it ignores itself. A note is no effect.
  const auto kept = [](int /*depth*/, nlohmann::json::parse_event_t event, const nlohmann::json& item) {
    if (event == nlohmann::json::parse_event_t::key) return item != "command";
    return !item.is_string() || item.get<std::string>().find(" is ignored: ") == std::string::npos;
  };
  nlohmann::json answer = nlohmann::json::parse(json_text, kept, /*allow_exceptions=*/false);
  const bool estimated = answer.contains("basis") && answer["basis"] == "estimated";
  if (!estimated && json_text.find(R"("backend": "cuda")") == std::string::npos) drop_measurements(answer);
  return answer.dump(1);
}

class EveryFlag : public testing::TestWithParam<Scene> {
 protected:
  struct Behaviour {
    int exit_code = 0;
    std::string messages;
    std::string result;  // the answer, the files' names, and the weights and pictures among them
  };

  EveryFlag() {
    const std::string layers =
        R"(layers = [{ type = "conv", out = 4 }, { type = "batch_norm" }, { type = "relu" }, { type = "max_pool" },
        { type = "conv", out = 4 }, { type = "batch_norm" }, { type = "relu" }, { type = "linear", out = 64 },
        { type = "relu" }, { type = "linear" }])";
    scratch_.write("net.toml", layers);
    scratch_.write("other.toml", R"(layers = [{ type = "linear" }])");
    scratch_.write("settings.toml", "optimizer = 'adam'");
    scratch_.write("cards.toml", "format = 1\n[[card]]\nname = 'rtx3090'\nmemory_gib = 2\n");
    std::string open;
    for (const auto& sample : samples)
      open += sample.first == "may-change" ? "" : fmt::format("'{}',", sample.first);
    scratch_.write("task.toml", fmt::format("goal-speed = 1\nmay-change = [{}]", open));
    std::string labels = "file,class\n";
    for (int index = 0; index < 12; ++index) {
      const std::string name = fmt::format("{}/{}.png", index % 2, index);
      for (const char* folder : {"pictures/", "broken/", "more/"})
        write_noise(scratch_, folder + name, 8, index);
      write_noise(scratch_, fmt::format("more/0/more-{}.png", index), 8, 20 + index);
      labels += fmt::format("{},{}\n", name, index % 3);
    }
    scratch_.write("labels.csv", labels);
    scratch_.write("names.txt", "1\n0\n");
    scratch_.write("broken/0/empty.png", "");
    train(scratch_, "--backend cpu --cores 1 --model net.toml --data pictures --batch 4 --steps 1 --out run");
    if (GetParam().arguments.starts_with("gan"))
      train(scratch_, "--backend cpu --cores 1 --data pictures --out gan " + styled);
  }

  const Behaviour& behaviour(const std::string& more) {
    const auto [place, is_new] = seen_.try_emplace(more);
    if (is_new) place->second = observe(more);
    return place->second;
  }

  Behaviour observe(const std::string& more) {
    const Scene& scene = GetParam();
    const std::filesystem::path out = scratch_.path() / "out";
    std::filesystem::remove_all(out);
    std::filesystem::create_directory(out);
    const Outcome outcome =
        run_dpdemo(scratch_, fmt::format("{} {} --json {}", scene.command, scene.arguments, more),
                   scene.emulated ? emulated_cuda() + " DPDEMO_EMULATED_GPUS=rtx3090,t4" : "");
    std::map<std::string, std::string> files;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(out)) {
      const std::filesystem::path& path = entry.path();
      if (path.string().find("cards-file") != std::string::npos)
        continue;  // a copy, which is made in any case
      std::string& content = files[path.string()];
      if (path.filename() == "summary.json") content = steady_text(read_file(path));
      if (path.filename() == "model.safetensors" || path.extension() == ".png")
        content = std::to_string(std::hash<std::string>()(read_file(path)));
    }
    const bool listing = outcome.err.find("time(s)\n") != std::string::npos;  // which is not in the JSON
    return {outcome.exit_code, outcome.err,
            fmt::format("{}\n{}\n{}", steady_text(outcome.out), fmt::join(files, "\n"), listing)};
  }

  void check(const std::string& flag, const std::string& context) {
    const Scene& scene = GetParam();
    const std::string& value = scene.values.contains(flag) ? scene.values.at(flag) : samples.at(flag).value;
    const std::string more =
        fmt::format("{} --{}{}{}", context, flag, value.starts_with('=') ? "" : " ", value);
    const Behaviour& before = behaviour(context);
    const Behaviour& after = behaviour(more);
    const std::regex note(fmt::format("--{}(?![a-z-])[^\n:]* ignored", flag));
    if (std::regex_search(after.messages, note)) {
      if (after.messages.find("ignored: that is, unless the search") != std::string::npos) return;
      EXPECT_EQ(after.result, before.result)
          << more << " is noted as ignored, but is not: " << after.messages;
    } else if (after.exit_code == 2 && before.exit_code != 2) {
      EXPECT_THAT(after.messages, testing::HasSubstr(flag)) << more << " is refused without being named";
    } else if (const bool in_trouble = (flag == "skip-bad" || flag == "no-remedies") && !context.empty();
               in_trouble || std::ranges::count(split(scene.unseen, ' '), flag) == 0) {
      EXPECT_TRUE(after.result != before.result) << more << " is ignored in silence";
    }
  }

  void check_all() {
    const Scene& scene = GetParam();
    if (scene.emulated && emulated_cuda().empty()) GTEST_SKIP() << "the emulation was not built";
    ASSERT_EQ(behaviour("").exit_code, 0) << behaviour("").messages;
    // Otherwise noise would pass for an effect.
    ASSERT_EQ(behaviour("").result, behaviour(" ").result);

    const std::set<std::string> flags = flags_in(run_dpdemo(scratch_, scene.command + " --help-all").out);
    ASSERT_TRUE(flags.contains("json"));
    for (const std::string& flag : flags) {
      if (flag == "version" || flag == "man-page" || flag == "completion") continue;
      ASSERT_TRUE(samples.contains(flag)) << "give --" << flag << " a sample value";
      check(flag, "");
      const std::string& context = samples.at(flag).context;
      if (!context.empty() && std::ranges::includes(flags, flags_in(context))) check(flag, context);
    }
  }

  Scratch scratch_;
  std::map<std::string, Behaviour> seen_;
};

using SlowEveryFlag = EveryFlag;

TEST_P(EveryFlag, TakesEffectOrIsNoted) { check_all(); }
TEST_P(SlowEveryFlag, TakesEffectOrIsNoted) { check_all(); }

const std::string work = "--model net.toml --data pictures --batch 4 --precision fp32 ";
const std::string on_cpu = "--backend cpu --cores 1 ";
const std::string on_card = "--card rtx3090 --workspace 8MiB ";
const std::string in_training =
    "timeout skip-bad link-speed checkpoint-every checkpoint-minutes patience buckets";
const std::string in_inference = "timeout skip-bad batch micro-batch best";
const std::map<std::string, std::string> off_the_card{{"backend", "cpu"}, {"link", "host"}};

INSTANTIATE_TEST_SUITE_P(
    Commands, EveryFlag,
    testing::Values(
        Scene{"train", "train", work + on_cpu + "--out out/run", in_training},
        Scene{"plan", "plan", work + on_cpu, "skip-bad no-remedies"},
        Scene{"plan_for_a_card", "plan", work + on_card + "--out out", "skip-bad no-remedies", off_the_card},
        Scene{"oom_for_a_card",
              "oom",
              work + on_card + "--out out",
              "skip-bad sync-bn buckets clip-grad",
              {{"backend", "cpu --no-verify"}, {"link", "host"}}},
        Scene{"scale_for_a_card",
              "scale",
              work + on_card + "--gpus 2 --out out",
              "skip-bad",
              {{"backend", "cpu --gpus 1 --steps 1 --repeats 1"}}},
        Scene{"cards",
              "cards",
              work + on_card + "--out out",
              "skip-bad all sync-bn",
              {{"backend", "cpu"}, {"link", "host"}, {"mode", "data"}}},
        Scene{"exercise", "exercise", work + on_card + "--config task.toml", "skip-bad", off_the_card},
        Scene{"eval", "eval", "run --precision fp32 " + on_cpu, in_inference + " normalize"},
        Scene{"predict", "predict", "run pictures/0/0.png --precision fp32 " + on_cpu, in_inference},
        Scene{"generate", "generate", "gan --seeds 1-2 --out out --precision fp32 " + on_cpu, in_inference},
        Scene{"doctor", "doctor", "--backend cpu", "timeout"},
        Scene{"claims", "claims", "d --backend cpu --out out"}));

INSTANTIATE_TEST_SUITE_P(
    Commands, SlowEveryFlag,
    testing::Values(Scene{"oom", "oom", work + on_cpu + "--workspace 8MiB --memory 9MiB --out out",
                          "timeout skip-bad link-speed card cards-file buckets clip-grad"},
                    Scene{"eval_of_a_gan",
                          "eval",
                          "gan --judge run --precision fp32 " + on_cpu,
                          in_inference,
                          {{"judge", "gan"}}},
                    Scene{"bench_device",
                          "bench",
                          "device --backend cuda --precision fp32",
                          "timeout",
                          {{"backend", "cpu"}},
                          true},
                    Scene{"sweep", "sweep", work + on_cpu + "--compare weight-decay=0 --out out",
                          in_training},
                    Scene{"bench_link",
                          "bench",
                          "link --backend cuda",
                          "timeout",
                          {{"backend", "cpu --link-speed 1MB/s"}, {"link", "host"}},
                          true},
                    Scene{"calibrate", "calibrate", ""}));

}  // namespace
}  // namespace dpdemo::test
