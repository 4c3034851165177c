#include "cli/help.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"

namespace dpdemo {
namespace {

constexpr const char* man_opening = R"(.SH NAME
dpdemo \- train convolutional networks on one device or several
.SH SYNOPSIS
.B dpdemo
.RI [ COMMAND "] [" FLAG ...]
.br
.B dpdemo
.BR \-\-version " | " \-\-man\-page " | " "\-\-completion bash" | zsh | fish
.SH DESCRIPTION
.B dpdemo
trains on NVIDIA GPUs, data-parallel or model-parallel, and shows what a second device buys and where memory ends.
With no GPU, it does the same on CPU cores.
.PP
.B dpdemo
.I COMMAND
.B \-\-help
shows the common flags of one command, and
.B \-\-help\-all
all of them. A value in parentheses is the default.
)";

constexpr const char* man_closing = R"(.SH EXIT STATUS
0 done; 2 bad flags or input; 3 out of memory; 4 a device or a link failed; 5 training diverged;
130 interrupted; 1 anything else.
.SH FILES
.TP
.I runs/
Has a folder for each run, unless \fB\-\-out\fR names one.
.TP
.IR configs/ ", " models/
Ready runs and example networks, installed in
.IR share/dpdemo .
\fB\-\-config\fR and \fB\-\-model\fR find them by these names from any folder.
.SH SEE ALSO
The manual, which starts at
.I share/doc/dpdemo/README.md
under the same prefix as
.IR bin/dpdemo .
)";

std::string roff_text(const std::string& text) {
  std::string roff = "\\&";  // so that a leading dot is not a request
  for (char letter : text) {
    if (letter == '-' || letter == '\\') roff += '\\';
    roff += letter == '\\' ? 'e' : letter;
  }
  return roff;
}

std::string man_entry(const Flag& flag) {
  const std::string value = flag.value.empty() ? "" : fmt::format(" \\fI{}\\fR", roff_text(flag.value));
  return fmt::format(".TP\n\\fB{}\\fR{}\n{}\n", roff_text("--" + flag.name), value, roff_text(flag.help));
}

std::string flags_of_train() {
  std::string roff = ".SH FLAGS OF train\n";
  std::string group;
  for (const Flag& flag : find_command("train").flags()) {
    if (flag.group != group) roff += fmt::format(".SS {}\n", group = flag.group);
    roff += man_entry(flag);
  }
  return roff;
}

// A command that takes train's flags lists only those that it adds.
std::string flags_of_other(const Command& command) {
  const bool like_train = command.own_flags.empty();
  std::string entries;
  for (const Flag& flag : command.flags()) {
    if (!like_train || !flag.only_for.empty()) entries += man_entry(flag);
  }
  const char* shared = entries.empty() ? "Those of \\fBtrain\\fR.\n" : "Those of \\fBtrain\\fR, and:\n";
  return fmt::format(".SH FLAGS OF {}\n{}{}", command.name, like_train ? shared : "", entries);
}

std::string help_line(const std::string& flag, const std::string& help) {
  constexpr size_t column = 28;
  if (flag.size() < column) return fmt::format("  {:{}}{}\n", flag, column, help);
  return fmt::format("  {}\n  {:{}}{}\n", flag, "", column, help);
}

std::string flag_lines(const std::vector<Flag>& flags, bool in_groups) {
  std::vector<std::string> groups;
  std::map<std::string, std::string> lines;
  for (const Flag& flag : flags) {
    const std::string group = in_groups ? flag.group : "Flags";
    if (!lines.contains(group)) groups.push_back(group);
    lines[group] += help_line(fmt::format("--{} {}", flag.name, flag.value), flag.help);
  }
  std::string text;
  for (const std::string& group : groups) text += fmt::format("\n{}:\n{}", group, lines[group]);
  return text;
}

}  // namespace

std::string help_text(const Command& command, HelpScope scope) {
  std::string text = "Examples:\n";
  for (const Command::Example& example : command.examples)
    text += fmt::format("  # {}\n  dpdemo {}\n", example.purpose, example.words);
  if (scope.all_commands) {
    text +=
        "\nUsage: dpdemo [COMMAND] [FLAG]...\n"
        "Trains convolutional networks on one device or several, and shows what the second one buys and "
        "where\n"
        "memory ends. `dpdemo COMMAND --help` explains one command. The flags below are those of train.\n"
        "\nCommands:\n";
    for (const Command& each : all_commands()) text += fmt::format("  {:10}{}\n", each.name, each.help);
  } else {
    text += fmt::format("\nUsage: dpdemo {} [FLAG]...\n  {}\n", command.usage(), command.help);
  }

  std::vector<Flag> flags = command.flags();
  size_t hidden = 0;
  if (!scope.all_flags && !command.common_flags.empty()) {
    const std::vector<std::string> common = split(command.common_flags, ' ');
    hidden =
        std::erase_if(flags, [&](const Flag& flag) { return std::ranges::count(common, flag.name) == 0; });
  }
  text += flag_lines(flags, /*in_groups=*/scope.all_flags && command.own_flags.empty());
  if (hidden > 0) text += help_line("--help-all", fmt::format("list the {} rarer flags too", hidden));
  if (!scope.all_flags) return text;
  return text + "\nAbout dpdemo:\n" + help_line("--version", "print the version and exit") +
         help_line("--man-page", "print the man page and exit") +
         help_line("--completion bash|zsh|fish", "print a shell's completion script and exit");
}

std::string man_page() {
  std::string roff = ".TH DPDEMO 1 \"\" \"dpdemo " DPDEMO_VERSION "\" \"User Commands\"\n.nh\n.ad l\n";
  roff += man_opening;
  roff += ".SH COMMANDS\n";
  for (const Command& command : all_commands()) {
    roff += fmt::format(".TP\n.B {}\n{}\n", command.usage(), roff_text(command.help));
  }
  for (const Command& command : all_commands()) {
    roff += command.name == "train" ? flags_of_train() : flags_of_other(command);
  }
  roff += ".SH EXAMPLES\n";
  for (const Command& command : all_commands()) {
    for (const Command::Example& example : command.examples)
      roff += fmt::format(".PP\n{}\n.RS\n.B {}\n.RE\n", roff_text(example.purpose),
                          roff_text("dpdemo " + example.words));
  }
  return roff + man_closing;
}

}  // namespace dpdemo
