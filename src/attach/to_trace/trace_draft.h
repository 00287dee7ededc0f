// A trace that is written in memory, all at once.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>
#include "attach/look/rank_history.h"
#include "trace/writer.h"

namespace whyhang::attach {

class TraceDraft {
 public:
  // It keeps the header's description of the process.
  TraceDraft(const trace::Header& header, std::size_t records);

  trace::Writer& writer() { return writer_; }
  trace::Header& header() const { return writer_.header(); }
  template <typename Entry>
  trace::Ref add(const Entry& entry) {
    return writer_.ref_of(&writer_.add(entry));
  }
  template <typename Entry>
  trace::Ref add_all(const std::vector<Entry>& entries) {
    return entries.empty() ? 0 : writer_.ref_of(writer_.add_array<Entry>(entries).data());
  }
  trace::Ref text(const std::string& text);
  // The user's innermost frames, or failing those a package's, with the whole stack.
  trace::Ref site(const PythonFrames& frames);

  // The file, without the unused part of its tables.
  std::string finish() const;

 private:
  trace::Ref jumps(const CodeObject& code);

  std::unique_ptr<std::byte, void (*)(void*)> memory_;
  trace::Writer writer_;
  std::map<std::string, trace::Ref> texts_;
  std::map<std::uint64_t, trace::Ref> sites_;
  std::map<const CodeObject*, trace::Ref> jumps_;
};

}  // namespace whyhang::attach
