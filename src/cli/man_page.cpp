#include "cli/man_page.h"

#include "cli/command_line.h"
#include "cli/commands.h"
#include "core/error.h"

namespace dpdemo {
namespace {

constexpr const char* opening = R"(.SH NAME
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
lists the flags of one command. A value in parentheses is the default.
)";

constexpr const char* closing = R"(.SH EXIT STATUS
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
.SH EXAMPLES
.nf
dpdemo \-\-gpus 2 \-\-mode data
dpdemo plan \-\-config configs/needs\-two\-24gb\-cards.toml
dpdemo oom \-\-model resnet50 \-\-data synthetic \-\-card rtx3090
.fi
.SH SEE ALSO
The manual, which starts at
.I share/doc/dpdemo/README.md
under the same prefix as
.IR bin/dpdemo .
)";

std::string escaped(const std::string& text) {
  std::string roff = "\\&";  // so that a leading dot is not a request
  for (char letter : text) {
    if (letter == '-' || letter == '\\') roff += '\\';
    roff += letter == '\\' ? 'e' : letter;
  }
  return roff;
}

std::string entry(const Flag& flag) {
  const std::string value = flag.value.empty() ? "" : fmt::format(" \\fI{}\\fR", escaped(flag.value));
  return fmt::format(".TP\n\\fB{}\\fR{}\n{}\n", escaped("--" + flag.name), value, escaped(flag.help));
}

std::string flags_of_train() {
  std::string roff = ".SH FLAGS OF train\n";
  std::string group;
  for (const Flag& flag : flags_of("train")) {
    if (flag.group != group) roff += fmt::format(".SS {}\n", group = flag.group);
    roff += entry(flag);
  }
  return roff;
}

// A command that takes train's flags lists only those that it adds.
std::string flags_of_other(const Command& command) {
  const bool like_train = command.own_flags.empty();
  std::string entries;
  for (const Flag& flag : flags_of(command.name)) {
    if (!like_train || !flag.only_for.empty()) entries += entry(flag);
  }
  const char* shared = entries.empty() ? "Those of \\fBtrain\\fR.\n" : "Those of \\fBtrain\\fR, and:\n";
  return fmt::format(".SH FLAGS OF {}\n{}{}", command.name, like_train ? shared : "", entries);
}

}  // namespace

std::string man_page() {
  std::string roff = ".TH DPDEMO 1 \"\" \"dpdemo " DPDEMO_VERSION "\" \"User Commands\"\n.nh\n.ad l\n";
  roff += opening;
  roff += ".SH COMMANDS\n";
  for (const Command& command : all_commands()) {
    roff += fmt::format(".TP\n.B {}\n{}\n", command.usage(), escaped(command.help));
  }
  for (const Command& command : all_commands()) {
    roff += command.name == "train" ? flags_of_train() : flags_of_other(command);
  }
  return roff + closing;
}

}  // namespace dpdemo
