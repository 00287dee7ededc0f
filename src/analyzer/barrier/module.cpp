// Spreads the check over the images and kernels of some files.
#include <elf.h>
#include <fmt/format.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <set>

#include "analyzer/barrier/check.h"
#include "analyzer/barrier/files.h"
#include "analyzer/barrier/kernel_check.h"
#include "analyzer/barrier/read/containers.h"
#include "analyzer/barrier/result_cache.h"
#include "analyzer/barrier/sass/machine_code.h"
#include "analyzer/barrier/sass/nvdisasm.h"
#include "analyzer/model/parallel.h"
#include "analyzer/source/native_symbols.h"

namespace whyhang::barrier {
namespace {

constexpr std::size_t kMaxCachedKernels = 16;

template <typename Action>
auto naming_file(const std::string& name, const Action& action) {
  try {
    return action();
  } catch (const Malformed& malformed) {
    throw InputError(fmt::format("cannot read {}: {}; build or copy it again", name, malformed.what()));
  }
}

// Tasks that may add more. What they add runs first, so few of the large things that they share are alive at a time.
class WorkQueue {
 public:
  void add(std::function<void()> task) {
    const std::scoped_lock lock(mutex_);
    if (running_ > 0) {
      tasks_.push_front(std::move(task));
    } else {
      tasks_.push_back(std::move(task));
    }
    changed_.notify_one();
  }

  // Runs them on all cores. After a task has thrown no other is started, and this throws the same.
  void run() {
    run_on_cores(SIZE_MAX, [this] { work(); });
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  void work() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return !tasks_.empty() || running_ == 0; });
      if (tasks_.empty() || failure_) break;
      std::function<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      ++running_;
      lock.unlock();
      std::exception_ptr failure;
      try {
        task();
      } catch (...) {
        failure = std::current_exception();
      }
      task = nullptr;
      lock.lock();
      --running_;
      if (!failure_) failure_ = failure;
    }
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  std::size_t running_ = 0;
  std::exception_ptr failure_;
};

}  // namespace

struct KernelAddress {
  std::size_t image = 0;
  std::size_t entry = 0;

  auto operator<=>(const KernelAddress&) const = default;
};

struct ListedKernel {
  KernelName name;
  KernelAddress address;
  std::uint64_t fingerprint = 0;
};

struct Module::Contents {
  struct File {
    template <typename Source>
    File(Source&& source, std::string file_name) : name(std::move(file_name)), bytes(std::forward<Source>(source)) {}

    std::string name;
    FileBytes bytes;
  };

  struct FileImage : Image {
    const File* file = nullptr;
  };

  template <typename Source>
  void add_file(Source&& source, std::string name, CodeChoice choice) {
    // PTX for another architecture is better than nothing.
    if (!choice.prefers_machine_code && nvdisasm_path().empty()) choice.architecture = 0;
    const File& file = files.emplace_back(std::forward<Source>(source), std::move(name));
    for (const Image& image : naming_file(file.name, [&] { return find_images(file.bytes.view(), choice); }))
      images.push_back({image, &file});
    file.bytes.let_go_of_pages();
    if (images.empty() || images.back().file != &file) files.pop_back();
  }

  void require_images_after(std::size_t count, const std::string& name) const {
    if (images.size() > count) return;
    throw InputError(
        fmt::format("there is no device code in {}; give PTX (nvcc -ptx -lineinfo), a cubin, SPIR-V, or a program or "
                    "library built by nvcc or icpx -fsycl",
                    name));
  }

  template <typename Action>
  auto in_image(std::size_t image, const Action& action) const {
    return naming_file(images[image].file->name, action);
  }

  std::shared_ptr<const Program> open(std::size_t index) const {
    const FileImage& image = images[index];
    return in_image(index, [&] {
      std::string bytes = unpack(image);
      image.file->bytes.let_go_of_pages();
      const bool is_machine_code = image.kind == Image::Kind::cubin && bytes.starts_with(ELFMAG);
      return is_machine_code ? read_machine_code(std::move(bytes), disassembly) : read_image(image, std::move(bytes));
    });
  }

  Subject subject_of(std::size_t index, const std::string& kernel_name) const {
    const FileImage& image = images[index];
    const bool is_ptx = image.kind == Image::Kind::ptx;
    Subject subject{kernel_name, is_ptx && image.architecture == 0 ? image.file->name : ""};
    if (image.has_other_code) {
      subject.provenance = fmt::format("read from the {}_{}; the code for other GPUs may differ",
                                       is_ptx ? "PTX for compute" : "machine code for sm", image.architecture);
    } else if (files.size() > 1 && subject.ptx_file.empty()) {
      subject.provenance = "read from " + image.file->name;
    }
    return subject;
  }

  // Each kernel of a file once, and from PTX or SPIR-V if it has that.
  const std::vector<ListedKernel>& list() const {
    const std::scoped_lock lock(list_mutex);
    if (listed) return *listed;
    std::vector<std::vector<ListedKernel>> by_image(images.size());
    for_each_in_parallel(images.size(), [&](std::size_t image) {
      const auto program = open(image);
      for (const auto& [symbol, fingerprint] : program->entries())
        by_image[image].push_back({{symbol, demangle(symbol)}, {image, by_image[image].size()}, fingerprint});
    });
    std::vector<ListedKernel> kernels;
    std::map<std::pair<const File*, std::string_view>, std::set<std::pair<bool, std::uint64_t>>> seen;
    for (const bool is_cubin : {false, true}) {
      for (std::size_t image = 0; image < images.size(); ++image) {
        if ((images[image].kind == Image::Kind::cubin) != is_cubin) continue;
        for (const ListedKernel& kernel : by_image[image]) {
          auto& copies = seen[{images[image].file, kernel.name.symbol}];
          if ((copies.empty() || copies.begin()->first == is_cubin) &&
              copies.emplace(is_cubin, kernel.fingerprint).second)
            kernels.push_back(kernel);
        }
      }
    }
    return listed.emplace(std::move(kernels));
  }

  std::shared_ptr<const KernelCheck> cached_check(const ListedKernel& kernel) const {
    const std::scoped_lock lock(cache_mutex);
    if (const auto found = cache.find(kernel.address); found != cache.end()) return found->second;
    const auto [image, entry] = kernel.address;
    std::shared_ptr<const Program> program = programs[image].lock();
    if (!program) programs[image] = program = open(image);
    if (cache.size() >= kMaxCachedKernels) cache.clear();
    return cache[kernel.address] = std::make_shared<KernelCheck>(program, entry, subject_of(image, kernel.name.name));
  }

  std::deque<File> files;
  std::vector<FileImage> images;
  std::shared_ptr<Disassembly> disassembly = std::make_shared<Disassembly>();
  bool keeps_results = false;  // on disk

  mutable std::mutex list_mutex;
  mutable std::optional<std::vector<ListedKernel>> listed;
  mutable std::mutex cache_mutex;
  mutable std::map<KernelAddress, std::shared_ptr<const KernelCheck>> cache;
  mutable std::map<std::size_t, std::weak_ptr<const Program>> programs;
};

namespace {

// The check of many kernels, image by image.
class Scan {
 public:
  Scan(const Module::Contents& contents, const std::vector<const ListedKernel*>& chosen, const Request& request,
       const Module::Progress& progress)
      : contents_(contents), request_(request), progress_(progress), kernels_(chosen.size()) {
    std::map<std::size_t, Part> by_image;
    for (const ListedKernel* kernel : chosen)
      by_image.try_emplace(kernel->address.image, Part{kernel->address.image}).first->second.kernels.push_back(kernel);
    for (auto& [image, part] : by_image) parts_.push_back(std::move(part));
  }

  Result run() {
    for_each_in_parallel(parts_.size(), [&](std::size_t index) { recall_or_announce(parts_[index]); });
    contents_.disassembly->catch_up();
    WorkQueue queue;
    for (Part& part : parts_) {
      if (!part.results.empty()) continue;
      part.results.resize(part.kernels.size());
      queue.add([&] {
        const auto program = contents_.open(part.image);
        for (std::size_t index = 0; index < part.kernels.size(); ++index)
          queue.add([this, &part, program, index] { check(part, program, index); });
      });
    }
    queue.run();
    Result all;
    for (Part& part : parts_) {
      if (!part.key.empty() && !contents_.disassembly->has_failed()) save_results(part.key, part.results);
      for (Result& result : part.results) std::ranges::move(result.findings, std::back_inserter(all.findings));
    }
    WHYHANG_ASSERT(total_.tally.analysed + total_.tally.skipped == kernels_);
    total_.add(std::move(all));
    return std::move(total_);
  }

 private:
  struct Part {
    std::size_t image = 0;
    std::vector<const ListedKernel*> kernels;
    std::vector<Result> results;
    std::string key;  // if the results are to be saved
  };

  void recall_or_announce(Part& part) {
    const Image& image = contents_.images[part.image];
    const bool is_ptx_of_library = image.kind == Image::Kind::ptx && image.architecture != 0;
    if (image.kind != Image::Kind::cubin && !is_ptx_of_library) return;
    std::vector<std::size_t> entries(part.kernels.size());
    std::ranges::transform(part.kernels, entries.begin(),
                           [](const ListedKernel* kernel) { return kernel->address.entry; });
    const std::string key = key_of_results(image.bytes, entries, request_, steps_for_each_of(kernels_),
                                           contents_.subject_of(part.image, "").provenance);
    if (std::vector<Result> saved = contents_.keeps_results ? load_results(key) : std::vector<Result>();
        saved.size() == entries.size()) {
      part.results = std::move(saved);
      for (const Result& result : part.results) count(result);
      return;
    }
    if (is_ptx_of_library) {
      if (contents_.keeps_results) part.key = key;
      return;
    }
    const auto program = contents_.open(part.image);
    for (const std::size_t entry : entries) {
      if (contents_.in_image(part.image, [&] { return program->announce(entry); }) && contents_.keeps_results)
        part.key = key;
    }
  }

  void check(Part& part, const std::shared_ptr<const Program>& program, std::size_t index) {
    const ListedKernel& kernel = *part.kernels[index];
    part.results[index] = contents_.in_image(part.image, [&] {
      return KernelCheck(program, kernel.address.entry, contents_.subject_of(part.image, kernel.name.name))
          .run(request_, kernels_);
    });
    count(part.results[index]);
  }

  void count(const Result& result) {
    const std::scoped_lock lock(mutex_);
    total_.tally += result.tally;
    if (progress_)
      progress_(static_cast<double>(total_.tally.analysed + total_.tally.skipped) / static_cast<double>(kernels_),
                total_.tally);
  }

  const Module::Contents& contents_;
  const Request& request_;
  const Module::Progress& progress_;
  std::size_t kernels_;
  std::vector<Part> parts_;
  std::mutex mutex_;
  Result total_;
};

}  // namespace

Module Module::from_file(const std::filesystem::path& path, CodeChoice choice) {
  const auto contents = std::make_shared<Contents>();
  contents->add_file(path, path.string(), choice);
  contents->require_images_after(0, path.string());
  return Module(contents);
}

Module Module::from_bytes(std::string bytes, const std::string& name, CodeChoice choice) {
  const auto contents = std::make_shared<Contents>();
  contents->add_file(std::move(bytes), name, choice);
  contents->require_images_after(0, name);
  return Module(contents);
}

Module Module::from_paths(const std::vector<std::filesystem::path>& paths, CodeChoice choice) {
  const auto contents = std::make_shared<Contents>();
  contents->keeps_results = true;
  for (const std::filesystem::path& path : paths) {
    const std::size_t before = contents->images.size();
    std::error_code error;
    for (const auto& file : std::filesystem::is_directory(path, error)
                                ? files_of_code_in(path, choice.prefers_machine_code)
                                : std::vector{path})
      contents->add_file(file, file.string(), choice);
    contents->require_images_after(before, path.string());
  }
  return Module(contents);
}

std::vector<KernelName> Module::kernels() const {
  std::vector<KernelName> names;
  for (const ListedKernel& kernel : contents_->list()) names.push_back(kernel.name);
  return names;
}

Result Module::check(std::string_view kernel, const Request& request) const {
  for (const ListedKernel& listed : contents_->list()) {
    if (listed.name.symbol == kernel || listed.name.name == kernel)
      return contents_->in_image(listed.address.image, [&] { return contents_->cached_check(listed)->run(request); });
  }
  const Image::Kind kind = contents_->images.front().kind;
  const bool is_cuda = kind == Image::Kind::ptx || kind == Image::Kind::cubin;
  const Unsupported reason = is_cuda ? Unsupported::without_ptx("for this kernel there is no PTX")
                                     : Unsupported::without_spirv("for this kernel there is no SPIR-V");
  return Result{{describe_skip(demangle(std::string(kernel)), reason)}, {.skipped = 1}};
}

Result Module::check_all(std::string_view filter, const Request& request, const Progress& progress) const {
  const std::vector<ListedKernel>& listed = contents_->list();
  const auto is_named = [&](const ListedKernel& kernel) {
    const std::string_view name = kernel.name.name;
    return kernel.name.symbol == filter || name == filter || name.substr(0, name.find('(')) == filter;
  };
  const bool is_exact = !filter.empty() && std::ranges::any_of(listed, is_named);
  std::vector<const ListedKernel*> chosen;
  for (const ListedKernel& kernel : listed) {
    const bool has_part =
        kernel.name.symbol.find(filter) != std::string::npos || kernel.name.name.find(filter) != std::string::npos;
    if (is_exact ? is_named(kernel) : has_part) chosen.push_back(&kernel);
  }
  return Scan(*contents_, chosen, request, progress).run();
}

}  // namespace whyhang::barrier
