// The check of one kernel: the static analysis once, and then a replay for each request.
#pragma once

#include "analyzer/barrier/findings.h"
#include "analyzer/barrier/read/program.h"

namespace whyhang::barrier {

class KernelCheck {
 public:
  // Throws Malformed.
  KernelCheck(std::shared_ptr<const Program> program, std::size_t entry, Subject subject);
  KernelCheck(const KernelCheck&) = delete;
  KernelCheck& operator=(const KernelCheck&) = delete;

  // `kernels` is how many are being checked. Throws InputError if the launch does not fit.
  Result run(const Request& request, std::size_t kernels = 1) const;

 private:
  void analyse();
  Subject subject_with_places() const;
  std::optional<Doubt> doubt_of(const SearchResult& found, const Request& request) const;
  std::optional<Finding> replay(const Request& request, std::size_t kernels) const;

  std::shared_ptr<const Program> program_;  // the kernel points into it
  std::size_t entry_;
  Subject subject_;
  std::optional<Unsupported> reason_to_skip_;
  std::optional<Kernel> kernel_;
  std::optional<Control> control_;
  std::vector<Candidate> candidates_;
  std::optional<Slice> slice_;  // if there are candidates
};

}  // namespace whyhang::barrier
