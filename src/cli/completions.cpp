#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iomanip>
#include <sstream>

#include "analyzer/rules/explanations.h"
#include "cli/options.h"

namespace whyhang::cli {
namespace {

// Between spaces. CLI11 tells them only as part of the type's name: "TEXT:{auto,off}".
std::string choices_of(const CLI::Option& option) {
  const std::string type = option.get_type_name();
  std::string choices;
  if (option.get_name() == "CODE" || type.starts_with("CODE")) {
    for (const Explanation& explanation : explanations()) choices += fmt::format("{} ", name_of(explanation.code));
    return option.get_positional() ? choices + "codes settings" : choices;
  }
  const std::size_t open = type.find('{');
  if (open != std::string::npos) choices = type.substr(open + 1, type.find('}') - open - 1);
  std::ranges::replace(choices, ',', ' ');
  return choices;
}

std::vector<std::string> flags_of(const CLI::Option& option) {
  std::vector<std::string> flags;
  for (const std::string& name : option.get_snames()) flags.push_back("-" + name);
  for (const std::string& name : option.get_lnames()) flags.push_back("--" + name);
  return flags;
}

// Where it offers no word, the shell offers files.
std::string bash_script(const CLI::App& app) {
  std::string names;
  std::string cases;
  for (const CLI::App* command : app.get_subcommands({})) {
    const std::string& name = command->get_name();
    names += name + " ";
    std::vector<std::string> all_flags;
    std::string operands;
    for (const CLI::Option* option : command->get_options()) {
      if (option->get_positional()) operands = choices_of(*option);
      for (const std::string& flag : flags_of(*option)) {
        all_flags.push_back(flag);
        if (option->get_items_expected_min() > 0)
          cases += fmt::format("    '{} {} '*) offers='{}' ;;\n", name, flag, choices_of(*option));
      }
    }
    cases += fmt::format("    '{} '*' -') offers='{}' ;;\n", name, fmt::join(all_flags, " "));
    if (!operands.empty()) cases += fmt::format("    '{} '*) offers='{}' ;;\n", name, operands);
  }
  return fmt::format(R"(_whyhang() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} before=${{COMP_WORDS[COMP_CWORD-1]}} offers= index
  COMPREPLY=()
  for ((index = 1; index < COMP_CWORD; index++)); do
    [[ ${{COMP_WORDS[index]}} != -- ]] || return 0
  done
  case "${{COMP_WORDS[1]}} $before ${{word:0:1}}" in
{}  esac
  ((COMP_CWORD > 1)) || offers='{}--help --version'
  [[ -z $offers ]] || COMPREPLY=($(compgen -W "$offers" -- "$word"))
}}
complete -o default -F _whyhang whyhang
)",
                     cases, names);
}

std::string quote_for_fish(const std::string& text) { return (std::ostringstream() << std::quoted(text, '\'')).str(); }

std::string fish_script(const CLI::App& app) {
  std::string script;
  for (const CLI::App* command : app.get_subcommands({})) {
    script += fmt::format("complete -c whyhang -n __fish_use_subcommand -f -a {} -d {}\n", command->get_name(),
                          quote_for_fish(command->get_description()));
    for (const CLI::Option* option : command->get_options()) {
      const std::string choices = choices_of(*option);
      if (option->get_positional() && choices.empty()) continue;
      script += fmt::format("complete -c whyhang -n '__fish_seen_subcommand_from {}'", command->get_name());
      for (const std::string& name : option->get_snames()) script += " -s " + name;
      for (const std::string& name : option->get_lnames()) script += " -l " + name;
      if (!option->get_positional() && option->get_items_expected_min() > 0) script += " -r";
      if (!choices.empty()) script += " -f -a " + quote_for_fish(choices);
      script += option->get_positional() ? "\n" : " -d " + quote_for_fish(option->get_description()) + "\n";
    }
  }
  return script;
}

}  // namespace

int completions(const CLI::App& app, const std::string& shell) {
  fmt::print("{}{}", shell == "zsh" ? "autoload -U +X bashcompinit && bashcompinit\n" : "",
             shell == "fish" ? fish_script(app) : bash_script(app));
  return kNothingFound;
}

}  // namespace whyhang::cli
