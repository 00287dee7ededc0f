#include "analyzer/source/source_blocks.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "analyzer/source/source_lines.h"
#include "trace/frame_origin.h"

namespace whyhang {
namespace {

struct Block {
  std::uint32_t line;
  std::string keyword;
  std::string header;
};

std::string first_word(std::string_view statement) {
  if (statement.starts_with("async ")) statement.remove_prefix(std::string_view("async ").size());
  return {statement.begin(), std::ranges::find_if(statement, [](unsigned char letter) {
            return std::isalnum(letter) == 0 && letter != '_';
          })};
}

// Innermost first, within the site's function. An `else` or `elif` is followed by the branches before it.
std::vector<Block> blocks_around(const Site& site, const Job& job) {
  const std::shared_ptr<const SourceFile> source = read_source(std::string(site.file), job.started_unix_time_ns);
  if (!source->has_line(site.line)) return {};
  std::vector<Block> blocks;
  std::size_t depth = source->line(site.line).find_first_not_of(" \t");
  for (std::uint32_t line = site.line - 1; line > 0 && depth > 0; --line) {
    const std::string_view text = source->line(line);
    const std::size_t indentation = text.find_first_not_of(" \t");
    if (indentation >= depth || std::string_view("#)]}").find(text[indentation]) != std::string_view::npos) continue;
    const std::string keyword = first_word(text.substr(indentation));
    if (keyword == "def") break;
    blocks.push_back({line, keyword, std::string(text.substr(0, text.find('#')))});
    depth = keyword == "else" || keyword == "elif" ? indentation + 1 : indentation;
  }
  return blocks;
}

bool is_about_the_rank(const Block& block) {
  constexpr std::array kWords{"rank",  "main_process", "is_main",      "master",
                              "chief", "global_zero",  "process_zero", "is_primary"};
  std::string header = block.header;
  std::ranges::transform(header, header.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return (block.keyword == "if" || block.keyword == "elif") &&
         std::ranges::any_of(kWords, [&](const char* word) { return header.find(word) != std::string::npos; });
}

const Site* frame_in_same_function(const Site* chain, const Site& frame) {
  while (chain != nullptr && (chain->file != frame.file || chain->function != frame.function)) chain = chain->caller;
  return chain;
}

bool lies_within(const Site& site, const Block& block, const Job& job) {
  return site.line == block.line || std::ranges::count(blocks_around(site, job), block.line, &Block::line) != 0;
}

// Only a few frames are kept, and of a package's only one.
bool has_returned_from(const Site& function, const Site* chain) {
  if (function.caller != nullptr && frame_in_same_function(chain, *function.caller) != nullptr) return true;
  std::size_t frames = 1;
  for (; chain != nullptr && chain->caller != nullptr; chain = chain->caller) ++frames;
  return chain != nullptr && trace::kind_of_file(chain->file) == trace::FrameKind::user &&
         (frames < trace::kUserFramesKept || chain->function == "<module>");
}

}  // namespace

bool has_left_loop_of(const Site* earlier, const Site* later, const Job& job, Loops which) {
  bool has_left = false;
  for (const Site* frame = earlier; frame != nullptr; frame = frame->caller) {
    const Site* same = frame_in_same_function(later, *frame);
    for (const Block& block : blocks_around(*frame, job)) {
      if (block.keyword != "for" && block.keyword != "while") continue;
      has_left = same != nullptr ? !lies_within(*same, block, job) : has_returned_from(*frame, later);
      if (!has_left || which == Loops::innermost) return has_left;
    }
  }
  return has_left;
}

std::optional<Site> find_rank_condition(const Site* call, const Site* other, const Job& job) {
  for (const Site* frame = call; frame != nullptr; frame = frame->caller) {
    const Site* same = frame_in_same_function(other, *frame);
    for (const Block& block : blocks_around(*frame, job)) {
      if (is_about_the_rank(block) && (same == nullptr || !lies_within(*same, block, job)))
        return Site{frame->file, frame->function, block.line};
    }
  }
  return std::nullopt;
}

}  // namespace whyhang
