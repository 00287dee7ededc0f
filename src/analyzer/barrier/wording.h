// Builds a finding about a kernel, in the words of its language.
#pragma once

#include "analyzer/barrier/ir/ir.h"
#include "analyzer/model/finding.h"

namespace whyhang::barrier {

// The kernel that a finding is about.
struct Subject {
  std::string name;           // demangled
  std::string ptx_file;       // set if the module is a PTX text, whose lines stand in for missing source lines
  std::string provenance;     // a caveat about the code that was read, if there is one
  std::vector<Place> places;  // the kernel's, with all the source lines that are to be had
};

// Template arguments and parameters can run to kilobytes. The whole name is in the finding's `kernel`.
std::string short_name(std::string_view name);
// With `...` for all arguments and parameters.
std::string outline_of(std::string_view name);

class Wording {
 public:
  Wording(const Subject& subject, const Kernel& kernel) : subject_(subject), kernel_(kernel) {
    finding.kernel = KernelLaunch{.name = subject.name};
  }

  bool is_cuda() const { return kernel_.language == Language::cuda; }
  std::string_view block() const { return is_cuda() ? "block" : "group"; }
  std::string_view thread() const { return is_cuda() ? "thread" : "work-item"; }
  std::string_view warp() const { return is_cuda() ? "warp" : "sub-group"; }

  // "1 thread waits", "640 work-items wait"
  std::string threads(std::uint32_t count, std::string_view verb) const;
  // Adds the innermost frame of the user's own code and its callers, and returns " at file:line", or nothing.
  // With no label it adds nothing.
  std::string locate(PlaceId id, Role role = {}, const std::string& label = "");
  Finding finish();

  Finding finding;

 private:
  std::string locate_in_text(const Place& place, Role role, const std::string& label);
  void add(Location location);

  const Subject& subject_;
  const Kernel& kernel_;
  bool lacks_lines_ = false;
};

}  // namespace whyhang::barrier
