#include "attach/jobs.h"

#include <fmt/format.h>
#include <unistd.h>
#include <algorithm>
#include <sstream>
#include "analyzer/ingest/io/limits.h"
#include "inspect/launcher_variables.h"
#include "trace/writer.h"

namespace whyhang::attach {
namespace {

bool may_communicate(const std::vector<MappedFile>& files) {
  return std::ranges::any_of(files, [](const MappedFile& file) {
    return file.name().starts_with("libtorch") || file.name().starts_with("libnccl");
  });
}

// A group says more than the environment, which a process may only have inherited.
std::optional<FoundRank> identify(ProcessReader reader, const Look& look) {
  const Pid process = reader.id();
  FoundRank found{std::move(reader), describe_process(process, look.environment), look.environment,
                  !look.torch_version.empty()};
  const auto take = [&](std::int32_t rank, std::int32_t size) {
    found.has_groups = true;
    if (rank >= 0 && rank < size) std::tie(found.header.rank, found.header.world_size) = std::pair(rank, size);
  };
  if (const TorchGroup* group = look.default_group()) {
    take(group->rank, group->size);
    found.store_port = group->store_port;
  }
  for (const ThreadLook& thread : look.threads) {
    if (const std::optional<NewGroup>& group = thread.call.new_group; group && group->ranks.empty())
      take(group->rank, group->size);
  }
  const trace::Header& header = found.header;
  if (header.rank < 0 || header.rank >= header.world_size || header.world_size > kMaxRanks ||
      (header.world_size == 1 && !found.has_groups))
    return std::nullopt;
  return found;
}

// A loader's worker has a copy of its rank's groups and variables. A launcher may have a rank's variables too, as under
// srun.
void keep_real_ranks(std::vector<FoundRank>& ranks, const ProcessTable& table) {
  std::map<Pid, const FoundRank*> by_process;
  for (const FoundRank& rank : ranks) by_process[rank.header.pid] = &rank;
  std::set<Pid> others;
  for (const FoundRank& rank : ranks) {
    for (const Pid process : table.descendants_of(rank.header.pid)) {
      if (!by_process.contains(process)) continue;
      const FoundRank& child = *by_process[process];
      const bool is_alike = child.header.rank == rank.header.rank && child.header.world_size == rank.header.world_size;
      const bool is_a_copy = is_alike && (rank.has_groups || !child.has_groups) && (rank.has_torch || !child.has_torch);
      if (is_a_copy ||
          (rank.has_groups && !child.has_groups && !is_alike && child.header.world_size != rank.header.world_size)) {
        others.insert(process);
      } else if (!rank.has_groups && (is_alike || child.header.world_size != rank.header.world_size ||
                                      !rank.environment.contains("RANK"))) {
        others.insert(rank.header.pid);
      }
    }
  }
  std::erase_if(ranks, [&](const FoundRank& rank) { return others.contains(rank.header.pid); });
}

bool are_of_one_job(const FoundRank& one, const FoundRank& other) {
  if (one.header.world_size != other.header.world_size) return false;
  if (one.store_port != 0 && other.store_port != 0) return one.store_port == other.store_port;
  const std::string_view name = trace::text_of(one.header.job);
  return name == trace::text_of(other.header.job) &&
         (!name.empty() || one.header.parent_pid == other.header.parent_pid);
}

// Those with groups come first, so that a script which only has a rank's variables does not take its place.
std::vector<FoundJob> sort_into_jobs(std::vector<FoundRank> ranks) {
  std::ranges::stable_sort(ranks, std::greater{},
                           [](const FoundRank& rank) { return std::pair(rank.has_groups, rank.has_torch); });
  std::vector<FoundJob> jobs;
  for (FoundRank& rank : ranks) {
    const auto has_its_rank = [&](const FoundRank& other) { return other.header.rank == rank.header.rank; };
    const auto is_its_own = [&](const FoundJob& job) { return are_of_one_job(job.ranks.front(), rank); };
    const auto job = std::ranges::find_if(
        jobs, [&](const FoundJob& one) { return is_its_own(one) && std::ranges::none_of(one.ranks, has_its_rank); });
    if (job != jobs.end()) {
      job->ranks.push_back(std::move(rank));
    } else if (rank.has_groups || (rank.has_torch && std::ranges::none_of(jobs, is_its_own))) {
      jobs.emplace_back().ranks.push_back(std::move(rank));
    }
  }
  for (FoundJob& job : jobs) std::ranges::sort(job.ranks, {}, [](const FoundRank& rank) { return rank.header.rank; });
  return jobs;
}

std::vector<std::int32_t> list_local_ranks(const FoundRank& rank) {
  const auto number = [&](std::string_view variable) {
    return inspect::parse_number(value_in(rank.environment, variable));
  };
  std::vector<std::int32_t> ranks;
  const auto place = number("LOCAL_RANK");
  const auto count = number("LOCAL_WORLD_SIZE");
  if (place && count && number("RANK") == rank.header.rank) {
    for (std::int32_t next = 0; next < std::min(*count, rank.header.world_size); ++next)
      ranks.push_back(rank.header.rank - *place + next);
  } else if (number("SLURM_PROCID") == rank.header.rank && number("SLURM_NTASKS") == rank.header.world_size) {
    std::istringstream list{std::string(value_in(rank.environment, "SLURM_GTIDS"))};
    for (std::string word; std::getline(list, word, ',');) ranks.push_back(inspect::parse_number(word).value_or(-1));
  } else if (const std::string_view store = value_in(rank.environment, "MASTER_ADDR");
             store == "localhost" || store == "127.0.0.1") {
    for (std::int32_t next = 0; next < rank.header.world_size; ++next) ranks.push_back(next);
  }
  std::erase_if(ranks, [&](std::int32_t one) { return one < 0 || one >= rank.header.world_size; });
  return ranks;
}

}  // namespace

std::string_view value_in(const Environment& environment, std::string_view variable) {
  const auto found = environment.find(variable);
  return found == environment.end() ? std::string_view() : found->second;
}

trace::Header describe_process(Pid process, const Environment& environment) {
  const ProcessStatus status = read_status(process);
  trace::Header header = trace::make_header(0, 1);
  header.pid = process;
  header.parent_pid = status.parent;
  header.started_ns = status.started_ns;
  header.heartbeat_ns = boot_time_ns();
  header.started_unix_time_ns = unix_time_ns() - header.heartbeat_ns + status.started_ns;
  inspect::describe_launch(header, [&](const char* variable) { return value_in(environment, variable); });
  gethostname(header.host, sizeof header.host - 1);
  trace::set_text(header.working_directory, read_link(path_in_proc(process, "cwd")));
  return header;
}

// Only the program and its script, since arguments may hold secrets.
std::string FoundJob::describe() const {
  std::istringstream words(read_whole_file(path_in_proc(header().pid, "cmdline")));
  std::string command = name_of_process(header().pid);
  for (std::string word; std::getline(words, word, '\0');) {
    if (!word.ends_with(".py")) continue;
    command = word;
    break;
  }
  const auto has_that_parent = [&](const FoundRank& rank) { return rank.header.parent_pid == header().parent_pid; };
  return fmt::format(
      "pid {}: {} of {} ranks of {}",
      std::ranges::all_of(ranks, has_that_parent) && ranks.size() > 1 ? header().parent_pid : header().pid,
      ranks.size(), header().world_size, command);
}

FoundProcesses find_jobs(const std::vector<Pid>& processes, const ProcessTable& table, SymbolFinder& symbols) {
  FoundProcesses found;
  std::vector<FoundRank> ranks;
  for (const Pid process : processes) {
    const int error = try_to_read(process);
    if (std::optional<ProcessReader> reader = error == 0 ? ProcessReader::open(process, symbols) : std::nullopt) {
      const Look look = reader->look(Depth::groups);
      if (look.is_cut_short && look.groups.empty() && may_communicate(reader->files()))
        found.unread.push_back({process, E2BIG});
      if (std::optional<FoundRank> rank = identify(std::move(*reader), look)) ranks.push_back(std::move(*rank));
    } else if (error != ESRCH) {
      // Another user's maps cannot be read either, and PyTorch renames its main thread.
      const std::vector<MappedFile> files = list_mapped_files(process);
      const std::string name = name_of_process(process);
      if (may_communicate(files) ||
          (error != 0 && files.empty() && (name.starts_with("python") || name.starts_with("pt_"))))
        found.unread.push_back({process, error});
    }
  }
  keep_real_ranks(ranks, table);
  found.jobs = sort_into_jobs(std::move(ranks));
  return found;
}

// The user may have named only some of the ranks, one may not have started Python yet, and one may not be readable.
std::vector<std::int32_t> find_gone_ranks(const FoundJob& job, const ProcessTable& table, SymbolFinder& symbols) {
  std::vector<std::int32_t> gone = list_local_ranks(job.ranks.front());
  for (const FoundRank& rank : job.ranks) std::erase(gone, rank.header.rank);
  if (gone.empty()) return gone;
  std::vector<Pid> family = table.descendants_of(job.header().parent_pid);
  family.push_back(job.header().parent_pid);
  const auto spare = [&](Pid process, const Environment& environment) {
    const trace::Header header = describe_process(process, environment);
    if (trace::text_of(header.job) == trace::text_of(job.header().job) && header.world_size == job.header().world_size)
      std::erase(gone, header.rank);
  };
  for (const auto& [process, status] : table.all()) spare(process, read_environment(process));
  const FoundProcesses relatives = find_jobs(family, table, symbols);
  const auto may_be_any_rank = [&](const UnreadProcess& process) {
    return process.id != job.header().parent_pid && user_of(process.id) == user_of(job.header().pid) &&
           describe_process(process.id, read_environment(process.id)).rank == trace::kNoRank;
  };
  if (std::ranges::any_of(relatives.unread, may_be_any_rank)) return {};
  for (const FoundJob& other : relatives.jobs) {
    for (const FoundRank& rank : other.ranks) {
      if (are_of_one_job(job.ranks.front(), rank)) std::erase(gone, rank.header.rank);
      spare(rank.header.pid, rank.environment);  // it may be in another world for now
    }
  }
  return gone;
}

}  // namespace whyhang::attach
