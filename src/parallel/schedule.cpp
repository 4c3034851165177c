#include "parallel/schedule.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <sstream>

#include "core/error.h"
#include "core/text.h"

namespace dpdemo {
namespace {

std::string to_string(const Pass& pass) {
  return fmt::format("{}{}", pass.backward ? 'B' : 'F', pass.micro_batch);
}

// Every built-in schedule runs some forward passes ahead, and then takes turns.
std::vector<Pass> run_ahead(int stage, int ahead, int micro_batches) {
  std::vector<Pass> order;
  for (int turn = 0; turn < micro_batches + ahead; ++turn) {
    if (turn < micro_batches) order.push_back({stage, turn, false});
    if (turn >= ahead) order.push_back({stage, turn - ahead, true});
  }
  return order;
}

std::vector<Pass> parse_order(std::string line, int stage, const std::string& where) {
  std::ranges::replace_if(
      line, [](char c) { return c == ',' || c == ';'; }, ' ');
  std::istringstream words(line);
  std::vector<Pass> order;
  std::vector<bool> finished;  // one for each micro-batch that has started
  for (std::string word; words >> word;) {
    const int letter = std::toupper(static_cast<unsigned char>(word[0]));
    Pass pass{stage, -1, letter == 'B'};
    const char* end = word.data() + word.size();
    if ((letter != 'F' && letter != 'B') ||
        std::from_chars(word.data() + 1, end, pass.micro_batch).ptr != end || pass.micro_batch < 0) {
      fail(Failure::input,
           "{}: '{}' is not a pass. Write F or B and a micro-batch's number, as in F0 F1 B0 B1.", where,
           word);
    }
    if (!pass.backward) {
      if (pass.micro_batch != std::ssize(finished)) {
        fail(Failure::input, "{}: expected F{} before {}. Forward passes go in order from F0, each once.",
             where, finished.size(), word);
      }
      finished.push_back(false);
    } else if (pass.micro_batch >= std::ssize(finished) || finished[pass.micro_batch]) {
      fail(Failure::input, "{}: {} must come once, after F{}.", where, word, pass.micro_batch);
    } else {
      finished[pass.micro_batch] = true;
    }
    order.push_back(pass);
  }
  const auto missing = std::find(finished.begin(), finished.end(), false);
  if (missing != finished.end())
    fail(Failure::input, "{}: B{} is missing.", where, missing - finished.begin());
  return order;
}

}  // namespace

Schedule parse_schedule(std::string_view text, const std::string& name) {
  Schedule schedule{Schedule::Kind::custom, name, {}};
  Orders& orders = schedule.custom;
  int number = 0;
  for (const std::string& line : split(text, '\n')) {
    const std::string where = fmt::format("{}:{}", name, ++number);
    std::vector<Pass> order =
        parse_order(line.substr(0, line.find('#')), static_cast<int>(orders.size()), where);
    if (order.empty()) continue;
    if (!orders.empty() && order.size() != orders[0].size()) {
      fail(Failure::input, "{}: this stage has {} micro-batches, but the first has {}.", where,
           order.size() / 2, orders[0].size() / 2);
    }
    orders.push_back(std::move(order));
  }
  if (orders.empty())
    fail(Failure::input, "{} is empty. Write a line for each stage, as in F0 F1 B0 B1.", name);
  play(orders, std::vector<PassTimes>(orders.size()), name);
  return schedule;
}

Orders stage_orders(const Schedule& schedule, int stages, int micro_batches) {
  if (schedule.kind == Schedule::Kind::custom) return schedule.custom;
  Orders orders;
  for (int stage = 0; stage < stages; ++stage) {
    int ahead = 0;
    if (schedule.kind == Schedule::Kind::gpipe) ahead = micro_batches;
    if (schedule.kind == Schedule::Kind::alternating) ahead = stages - 1 - stage;
    orders.push_back(run_ahead(stage, ahead, micro_batches));
  }
  return orders;
}

int most_in_flight(const std::vector<Pass>& order) {
  int held = 0;
  int most = 0;
  for (const Pass& pass : order) {
    held += pass.backward ? -1 : 1;
    most = std::max(most, held);
  }
  return most;
}

std::vector<Pass> play(const Orders& orders, const std::vector<PassTimes>& times, const std::string& name) {
  const int stages = static_cast<int>(orders.size());
  const size_t length = orders[0].size();
  constexpr double not_yet = -1;
  std::vector<double> ends(stages * length, not_yet);
  const auto end_of = [&](const Pass& pass) -> double& {
    return ends[pass.stage * length + 2 * pass.micro_batch + (pass.backward ? 1 : 0)];
  };
  const auto source_of = [](const Pass& pass) { return pass.stage + (pass.backward ? 1 : -1); };

  std::vector<Pass> played;
  std::vector<size_t> next(stages);
  for (size_t before = SIZE_MAX; before != played.size();) {
    before = played.size();
    for (int stage = 0; stage < stages; ++stage) {
      for (size_t& at = next[stage]; at < length; ++at) {
        const Pass& pass = orders[stage][at];
        const int source = source_of(pass);
        const double input =
            source < 0 || source == stages ? 0 : end_of({source, pass.micro_batch, pass.backward});
        if (input == not_yet) break;
        const double start = std::max(input, at == 0 ? 0 : end_of(orders[stage][at - 1]));
        end_of(pass) = start + (pass.backward ? times[stage].backward : times[stage].forward);
        played.push_back(pass);
      }
    }
  }

  std::string stuck;
  for (int stage = 0; stage < stages; ++stage) {
    if (next[stage] == length) continue;
    const Pass& pass = orders[stage][next[stage]];
    stuck += fmt::format("\n  stage {} waits at {} for stage {}", stage, to_string(pass), source_of(pass));
  }
  if (!stuck.empty()) {
    fail(Failure::input,
         "the schedule {} deadlocks:{}\n  Run no more forward passes ahead on a stage than on the one before "
         "it.",
         name, stuck);
  }
  std::ranges::stable_sort(played, {}, end_of);
  return played;
}

}  // namespace dpdemo
