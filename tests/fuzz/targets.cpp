#include "targets.h"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include "analyzer/barrier/kernel_check.h"
#include "analyzer/barrier/sass/instruction.h"
#include "analyzer/barrier/sass/lift.h"
#include "analyzer/diagnose/diagnose.h"
#include "analyzer/ingest/trace/trace_watcher.h"
#include "analyzer/source/source_lines.h"
#include "attach/to_trace/rank_trace.h"
#include "cli/barriers_launch.h"
#include "interpose/kernels/binary.h"
#include "memory_image.h"
#include "report/report.h"
#include "trace/host_entries.h"

namespace whyhang::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr Seconds kTimeout = 1;

std::vector<std::string_view> split(std::string_view text, std::string_view separator, std::size_t most) {
  std::vector<std::string_view> parts;
  for (std::size_t start = 0; start <= text.size() && parts.size() < most;) {
    const std::size_t end = std::min(text.find(separator, start), text.size());
    parts.push_back(text.substr(start, end - start));
    start = end + separator.size();
  }
  return parts;
}

class InputFolder {
 public:
  static constexpr std::size_t kMaxFiles = 12;

  InputFolder() { fs::create_directory(folder_); }
  InputFolder(const InputFolder&) = delete;
  InputFolder& operator=(const InputFolder&) = delete;
  ~InputFolder() { fs::remove_all(folder_); }

  // Named so that the path gives a rank.
  fs::path write(std::size_t index, std::string_view bytes) const {
    fs::path path = folder_ / fmt::format("rank_{}", index);
    std::ofstream(path, std::ios::binary) << bytes;
    return path;
  }

 private:
  fs::path folder_ = fs::temp_directory_path() / fmt::format("fuzz-{}", getpid());
};

// An input takes one of several slow paths, always the same, and its mutants take the others.
std::size_t lot_of(std::string_view input, std::size_t lots) { return std::hash<std::string_view>{}(input) % lots; }

void require_json(const std::string& report) {
  if (!nlohmann::json::accept(report)) throw std::logic_error("a report is not valid JSON");
}

// SARIF is the slowest by far, since it holds every explanation.
void render(std::string_view input, Report report, std::span<const Job> jobs = {}) {
  const std::size_t lot = lot_of(input, 61);
  report.buckets = list_buckets(jobs);
  if (lot < 1) {
    require_json(render_sarif(report));
  } else if (lot < 10) {
    require_json(render_json(report));
  } else if (lot < 20) {
    report.fail_on = Severity::warning;
    render_junit(report);
    render_github(report);
  } else if (lot < 40) {
    report.overview = survey(jobs, report.diagnosis);
    render_html(report);
  } else {
    render_text(report);
  }
}

template <typename Value, typename Change>
void change_at(std::string& bytes, std::uint64_t offset, const Change& change) {
  if (offset + sizeof(Value) > bytes.size()) return;
  Value value{};
  std::memcpy(static_cast<void*>(&value), &bytes[offset], sizeof value);
  change(value);
  std::memcpy(&bytes[offset], &value, sizeof value);
}

// A mutated record or stack would only ever count as torn. One with a checksum of zero still does.
std::string with_checksums_mended(std::string bytes) {
  const auto header = interpose::read_at<trace::Header>(bytes, 0);
  const auto mend_record = [](trace::Record& record) {
    if (record.checksum != 0) record.checksum = record.checksum_for(record.sequence());
  };
  const auto mend_stack = [](trace::StackEntry& stack) {
    if (stack.checksum != 0) stack.checksum = stack.sample.checksum();
  };
  for (std::uint64_t offset = header.ring_offset; offset < bytes.size(); offset += sizeof(trace::Record))
    change_at<trace::Record>(bytes, offset, mend_record);
  for (std::uint64_t offset = header.tables_offset; offset < std::min<std::size_t>(header.ring_offset, bytes.size());) {
    const auto head = interpose::read_at<trace::EntryHead>(bytes, offset);
    if (head.kind == trace::EntryKind::stack) change_at<trace::StackEntry>(bytes, offset + sizeof head, mend_stack);
    offset += head.entry_bytes();
  }
  return bytes;
}

// Read once, as the traces of a job that has ended, or again after a heartbeat, as those of one that lives.
void traces(std::string_view input) {
  const InputFolder folder;
  TraceWatcher watcher;
  std::vector<fs::path> paths;
  std::vector<Job> jobs;
  for (std::uint64_t beats = 0; beats <= lot_of(input, 2); ++beats) {
    paths.clear();
    for (const std::string_view part : split(input, kNextFile, InputFolder::kMaxFiles)) {
      std::string bytes = with_checksums_mended(std::string(part));
      change_at<trace::Header>(bytes, 0, [&](trace::Header& header) {
        if (header.termination.signal == 0) header.heartbeat_ns += beats;
      });
      paths.push_back(folder.write(paths.size(), bytes));
    }
    TraceFiles files = sort_trace_files(paths, "");
    jobs.clear();
    for (const JobFiles& job : files.jobs) jobs.push_back(watcher.read(job, {&files.damaged}));
  }
  std::erase_if(jobs, [](const Job& job) { return job.processes.empty(); });
  const Allowances allowances(lot_of(input, 3) == 0 ? 1 : 0, {Code::collective_mismatch, ""});
  render(input, {diagnose(jobs, kTimeout, allowances), paths}, jobs);
}

// As `whyhang analyze`, which tells the formats apart by their content.
void evidence(std::string_view input) {
  const InputFolder folder;
  std::vector<fs::path> paths;
  for (const std::string_view part : split(input, kNextFile, InputFolder::kMaxFiles))
    paths.push_back(folder.write(paths.size(), part));
  try {
    Evidence found = gather_evidence(paths, {}, std::chrono::milliseconds(0));
    choose_jobs(found);
    render(input, {diagnose(found.jobs, kTimeout), paths, {}, found.kind, found.skipped}, found.jobs);
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): a refusal is a good answer
  }
}

void check_kernels(std::string_view code, const barrier::Request& request) {
  try {
    barrier::Result result = barrier::Module::from_bytes(std::string(code), "input").check_all("", request);
    render(code, {{.verdict = result.verdict(), .findings = std::move(result.findings), .kernels = result.tally}});
  } catch (const barrier::InputError&) {  // NOLINT(bugprone-empty-catch): a refusal is a good answer
  }
}

// A search through launches takes a hundred times as long as one launch, so only some inputs get it.
void kernels(std::string_view input) {
  barrier::Request one_launch{.launch = {{2, 1, 1}, {34, 1, 1}}, .search = false};
  for (std::size_t index = 0; index < 4; ++index) one_launch.launch.arguments[index] = barrier::Argument::of_bits(3);
  check_kernels(input, lot_of(input, 32) == 0 ? barrier::Request{} : one_launch);
}

// Takes the text of its instructions from a listing, since to run nvdisasm for each input would take far too long.
class ListedCubin : public barrier::Program {
 public:
  ListedCubin(std::string_view listing, std::string_view cubin) : cubin_(std::string(cubin)) {
    while (!listing.empty()) {
      if (const auto line = barrier::parse_listed_instruction(barrier::take_line(listing))) lines_.push_back(*line);
    }
  }

  std::optional<barrier::Kernel> lower(std::size_t) const override {
    const auto kernel = std::ranges::find_if(cubin_.symbols(), &barrier::CubinSymbol::is_kernel);
    if (kernel == cubin_.symbols().end()) return std::nullopt;
    return barrier::lift_kernel(cubin_, *kernel, [&](const barrier::CubinCode&) { return lines_; });
  }

 private:
  barrier::Cubin cubin_;
  std::vector<barrier::SassLine> lines_;
};

void machine_code(std::string_view input) {
  const std::vector<std::string_view> files = split(input, kNextFile, 2);
  // With no grid, and as one of very many kernels, it gets the fewest steps.
  const barrier::Request one_launch{.launch = {.block = {96, 1, 1}}, .search = false};
  try {
    barrier::Result result = barrier::KernelCheck(std::make_shared<ListedCubin>(files.front(), files.back()), 0, {"k"})
                                 .run(lot_of(input, 32) == 0 ? barrier::Request{} : one_launch, SIZE_MAX / 2);
    render(input, {{.verdict = result.verdict(), .findings = std::move(result.findings), .kernels = result.tally}});
  } catch (const barrier::Malformed&) {   // NOLINT(bugprone-empty-catch): a refusal is a good answer
  } catch (const barrier::InputError&) {  // NOLINT(bugprone-empty-catch)
  }
}

// The library reads them inside the job, and the analyzer reads what the library kept.
void containers(std::string_view input) {
  interpose::entry_points_of(input);
  std::string kept;
  interpose::append_ptx(input, kept);
  for (const interpose::Section& section : interpose::sections_of(input))
    interpose::append_ptx(section.bytes, kept, input.size());
  kernels(kept.empty() || lot_of(input, 3) != 0 ? input : kept);
}

constexpr std::string_view kKernelWithArguments = R"(.version 8.0
.target sm_80
.address_size 64
.entry k(.param .u32 n, .param .u64 data, .param .f32 x, .param .align 8 .b8 s[24]) {
  .reg .pred %p<2>; .reg .b32 %r<4>; .reg .b64 %rd<1>; .reg .f32 %f<1>;
  ld.param.u32 %r0, [n]; ld.param.u64 %rd0, [data]; ld.param.f32 %f0, [x]; ld.param.u32 %r1, [s+16];
  ld.global.u32 %r2, [%rd0+4]; add.u32 %r0, %r0, %r1; add.u32 %r0, %r0, %r2; cvt.rzi.u32.f32 %r1, %f0;
  add.u32 %r0, %r0, %r1; mov.u32 %r3, %tid.x; setp.ge.u32 %p0, %r3, %r0; @%p0 exit;
  bar.sync 0;
  ret;
})";

// A line each for --target, --grid, --block and --allow, and then for any number of --arg.
void read_options(std::string_view text) {
  const std::vector<std::string_view> lines = split(text, "\n", 12);
  const auto line = [&](std::size_t index) {
    return index < lines.size() && !lines[index].empty() ? std::optional(std::string(lines[index])) : std::nullopt;
  };
  cli::BarrierOptions options{.target = line(0), .grid = line(1), .block = line(2)};
  for (std::size_t index = 4; line(index); ++index) options.arguments.push_back(*line(index));
  barrier::target_of_device(lines.front());
  try {
    barrier::Request request = cli::parse_request(options);
    request.launch.block = std::max(request.launch.block, {1, 1, 1});  // a search is the other targets' work
    static const auto module = barrier::Module::from_bytes(std::string(kKernelWithArguments), "k.ptx");
    module.check("k", request);
    Finding finding{.code = Code::unused_parameter,
                    .parameters = {"head.weight", "output[\"a\"]"},
                    .locations = {{.file = "/job/train.py", .line = 4}},
                    .verdict = Verdict::hazard};
    if (line(3)) accept_if_allowed(finding, {parse_allowance(*line(3))});
  } catch (const UsageError&) {             // NOLINT(bugprone-empty-catch): a refusal is a good answer
  } catch (const barrier::InputError&) {    // NOLINT(bugprone-empty-catch)
  } catch (const std::invalid_argument&) {  // NOLINT(bugprone-empty-catch)
  }
}

void read_script(std::string_view text) {
  constexpr std::uint32_t kMaxLines = 12;
  const InputFolder folder;
  const std::string path = folder.write(0, text);
  static std::chrono::seconds versions{0};  // inputs follow each other faster than the file system's clock ticks
  fs::last_write_time(path, fs::last_write_time(path) - ++versions);
  Finding finding;
  for (std::uint32_t line = 0; line < kMaxLines; ++line) finding.locations.push_back({.file = path, .line = line});
  quote_source(finding, ~std::uint64_t{0});
  for (const Location& location : finding.locations) excerpt_around(location);
}

// What the user writes: options, and then the job's script.
void options(std::string_view input) {
  const std::vector<std::string_view> parts = split(input, kNextFile, 2);
  read_options(parts.front());
  if (parts.size() > 1) read_script(parts.back());
}

// As `whyhang attach`, with two ranks that have the same memory.
void memory(std::string_view input) {
  const auto head = interpose::read_at<ImageHead>(input, 0);
  if (!attach::Objects::knows_version(static_cast<int>(head.minor_version))) return;
  std::map<attach::Address, const char*> pieces;
  for (std::size_t next = sizeof head; next + sizeof(ImagePiece) <= input.size(); next += sizeof(ImagePiece))
    pieces[interpose::read_at<attach::Address>(input, next)] = &input[next + offsetof(ImagePiece, bytes)];
  MemoryImage image(pieces);
  attach::Look look = look_at(image, head, 1'000'000'000);
  attach::RankHistory rank;
  rank.add(look);
  look.time_ns *= 3;
  rank.add(std::move(look));
  attach::RankIdentity identity{trace::make_header(0, 1), 1, 1'000'000'000};
  identity.header.world_size = 2;
  std::string files;
  for (identity.header.rank = 0; identity.header.rank < 2; identity.header.pid = ++identity.header.rank)
    files.append(make_trace(identity, rank)).append(kNextFile);
  traces(files);
}

constexpr std::array<Target, 11> kTargets{{{"memory", memory, Shape::words},
                                           {"traces", traces, Shape::words},
                                           {"pickles", evidence, Shape::words},
                                           {"json", evidence, Shape::text},
                                           {"logs", evidence, Shape::text},
                                           {"ptx", kernels, Shape::text},
                                           {"spirv", kernels, Shape::words},
                                           {"sass", machine_code, Shape::text},
                                           {"cubin", machine_code, Shape::words},
                                           {"containers", containers, Shape::words},
                                           {"options", options, Shape::text}}};

}  // namespace

std::span<const Target> all_targets() { return kTargets; }

}  // namespace whyhang::fuzz
