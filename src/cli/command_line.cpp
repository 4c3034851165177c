#include "cli/command_line.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

#include "cli/commands.h"
#include "cli/completion.h"
#include "cli/config_file.h"
#include "cli/man_page.h"
#include "cli/shipped.h"
#include "core/error.h"
#include "core/text.h"
#include "report/progress.h"

namespace dpdemo {
namespace {

std::string description() {
  std::string text =
      "Trains convolutional networks on one device or several, and shows what the second one buys and where\n"
      "memory ends.\n\nCommands:\n";
  for (const Command& command : all_commands())
    text += fmt::format("  {:10}{}\n", command.name, command.help);
  return text;
}

// The first word is the command, unless it is a flag.
std::string take_command(std::vector<std::string>& words) {
  if (words.empty() || words[0].starts_with('-')) return "train";
  std::string name = words[0];
  words.erase(words.begin());
  if (std::ranges::find(all_commands(), name, &Command::name) == all_commands().end()) {
    fail(Failure::input, "unknown command '{}'. `dpdemo --help` lists the commands.", name);
  }
  return name;
}

void add_flag(CLI::App& app, const Flag& flag, Options& given) {
  const std::string name = "--" + flag.name;
  CLI::Option* option = nullptr;
  if (flag.type == Flag::Type::toggle) {
    option = app.add_flag_function(
        name, [&](int64_t count) { given.set(flag.name, count > 0 ? "true" : "false"); }, flag.help);
  } else {
    option = app.add_option_function<std::string>(
        name, [&](const std::string& text) { given.set(flag.name, text); }, flag.help);
    option->type_name(flag.value);
    option->multi_option_policy(flag.name == "compare" ? CLI::MultiOptionPolicy::Join
                                                       : CLI::MultiOptionPolicy::TakeLast);
  }
  option->group(flag.group);
}

[[noreturn]] void reject_word(const std::string& word, const std::string& command) {
  if (!word.starts_with('-'))
    fail(Failure::input, "unexpected '{}'. A command goes first, and a value follows its flag.", word);
  const std::string flag = word.substr(0, word.find('='));
  fail(Failure::input, "unknown flag {}.{} `dpdemo {} --help` lists the flags.", flag,
       suggest_flag(flag.substr(std::min(flag.find_first_not_of('-'), flag.size())), "--"), command);
}

// `extras` are what the flags have left over, and `after_dashes` what followed "--".
std::vector<std::string> take_operands(const Command& command, std::vector<std::string> extras,
                                       const std::vector<std::string>& after_dashes) {
  for (const std::string& word : extras) {
    if (word.starts_with('-')) reject_word(word, command.name);
  }
  extras.insert(extras.end(), after_dashes.begin(), after_dashes.end());
  const std::vector<std::string>& wanted = command.operands;
  if (extras.size() > wanted.size() && (wanted.empty() || !wanted.back().ends_with("...")))
    reject_word(extras[wanted.size()], command.name);
  return extras;
}

void use_shipped_files(Options& given) {
  for (const char* name : {"config", "model"}) {
    if (const auto file = shipped_file(given.text(name))) {
      print(stderr, fmt::format("There is no {} here, so this is {}.\n", given.text(name), file->string()));
      given.set(name, file->string());
    }
  }
}

}  // namespace

std::vector<Flag> flags_of(const std::string& command) {
  const auto& own = std::ranges::find(all_commands(), command, &Command::name)->own_flags;
  std::vector<Flag> flags;
  for (const Flag& flag : all_flags()) {
    if (own.contains(flag.name)) {
      flags.emplace_back(flag).help = own.at(flag.name);
      if (flag.name == "precision" && own.contains("calibrate")) flags.back().value += "|int8";
    } else if (own.empty() &&
               (flag.only_for.empty() || std::ranges::count(split(flag.only_for, ' '), command) > 0)) {
      flags.push_back(flag);
    }
  }
  return flags;
}

std::optional<Invocation> parse_command_line(int argc, const char* const* argv) {
  std::vector<std::string> words(argv + 1, argv + argc);
  Invocation invocation{take_command(words)};

  const Command& command = *std::ranges::find(all_commands(), invocation.command, &Command::name);
  const auto dashes = std::ranges::find(words, "--");
  const std::vector<std::string> after_dashes(dashes == words.end() ? dashes : dashes + 1, words.end());
  words.erase(dashes, words.end());

  CLI::App app("", "dpdemo " + command.usage());
  app.set_version_flag("--version", "dpdemo " DPDEMO_VERSION);
  const CLI::Option* manual = app.add_flag("--man-page")->description("print the man page and exit");
  std::string shell;
  const CLI::Option* completion =
      app.add_option("--completion", shell, "print a shell's completion script and exit")
          ->type_name("bash|zsh|fish");
  app.get_formatter()->column_width(40);
  app.allow_extras();
  Options given;
  const std::vector<Flag> flags = flags_of(invocation.command);
  for (const Flag& flag : flags) add_flag(app, flag, given);

  try {
    std::ranges::reverse(words);  // as CLI11 wants them
    app.parse(words);
  } catch (const CLI::CallForHelp&) {
    print(stdout, description() + "\n" + app.help());  // CLI11 would reflow the description's columns
    return std::nullopt;
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    fail(Failure::input, "{}. `dpdemo {} --help` lists the flags.", error.what(), invocation.command);
  }
  const std::vector<std::string> operands = take_operands(command, app.remaining(), after_dashes);

  if (*manual || *completion) {
    print(stdout, *manual ? man_page() : completion_script(shell));
    return std::nullopt;
  }

  if (operands.size() < command.operands.size() && !command.operands[operands.size()].starts_with('[')) {
    fail(Failure::input, "{} is missing. Write `dpdemo {}`{}.", command.operands[operands.size()],
         command.usage(), command.operands[0] == "DIR" ? ", where DIR is a run's folder" : "");
  }
  use_shipped_files(given);
  if (given.has("config")) invocation.options = read_config(given.text("config"));
  invocation.options.merge(given);
  invocation.options.operands = operands;
  return invocation;
}

}  // namespace dpdemo
