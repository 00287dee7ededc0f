#pragma once

#include <CLI/CLI.hpp>
#include <string>

namespace whyhang::cli {

// Prints the script for bash, fish or zsh, made from the parser's own commands and options.
int completions(const CLI::App& app, const std::string& shell);

}  // namespace whyhang::cli
