#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <iostream>
#include <map>

#include "cli/options.h"
#include "cli/selftest/selftest.h"
#include "monitor/launch/recording.h"
#include "report/page.h"
#include "report/report.h"
#include "trace/settings.h"

namespace whyhang::cli {
namespace {

template <typename Value>
void add_choice(CLI::App& command, const std::string& flag, Value& value, const std::map<std::string, Value>& choices,
                const std::string& help) {
  std::vector<std::string> names;
  names.reserve(choices.size());
  for (const auto& choice : choices) names.push_back(choice.first);
  command
      .add_option_function<std::string>(
          flag, [&value, choices](const std::string& name) { value = choices.at(name); }, help)
      ->check(CLI::IsMember(names))
      ->option_text(fmt::format("{}", fmt::join(names, "|")));
}

// Its name says enough, so the help shows no type.
template <typename Value>
CLI::Option* add_operand(CLI::App& command, const std::string& name, Value& value, const std::string& help) {
  return command.add_option(name, value, help)->option_text(" ");
}

void add_timeout(CLI::App& command, std::optional<double>& timeout, double fallback,
                 const std::string& meaning = "Seconds after which a wait that is no proven deadlock is reported") {
  const std::string help = meaning + " (default: " + std::to_string(static_cast<int>(fallback)) + ")";
  const auto set = [&timeout](double seconds) {
    if (!(seconds > 0)) throw CLI::ValidationError("--timeout", "give a number of seconds above zero");
    timeout = seconds;
  };
  command.add_option_function<double>("--timeout", set, help)->type_name("S");
}

void add_allow(CLI::App& command, JobOptions& job) {
  const auto add = [&](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) job.allowances.push_back(parse_allowance(text));
  };
  command
      .add_option_function<std::vector<std::string>>(
          "--allow", add, "Accept an intended finding; PATTERN names its parameters, outputs or FILE:LINE")
      ->type_name("CODE[:PATTERN]")
      ->allow_extra_args(false);
}

void add_recording_options(CLI::App& command, JobOptions& job, double default_timeout) {
  job.directory = trace::kDirectorySetting.read();
  command.add_option("-o,--output", job.directory, "Folder for the traces (default: $WHYHANG_DIR, or whyhang-traces)")
      ->type_name("DIR");
  add_timeout(command, job.timeout, default_timeout);
  command.add_flag("--kernels", job.kernels, "Record CUDA and SYCL launches, to name one that never ends");
  command.add_flag("--barriers", job.barriers, "Check the barriers of each CUDA or SYCL launch; implies --kernels");
  command.add_option("--progress", job.progress, "How to follow the GPU through NCCL calls (default: auto)")
      ->check(CLI::IsMember({"auto", "events", "writes", "off"}))
      ->option_text("auto|events|writes|off");
  command.add_flag("--nccl-profiler", job.nccl_profiler,
                   "Listen to NCCL's profiler interface, to name the hosts of a stalled transfer");
}

void add_job_options(CLI::App& command, JobOptions& job, double default_timeout) {
  add_recording_options(command, job, default_timeout);
  add_operand(command, "COMMAND", job.command, "The job, after --")->required();
  command.positionals_at_end();
}

void add_format_options(CLI::App& command, ReportOptions& report, const std::string& help_on_file) {
  std::map<std::string, std::string> formats;
  for (const OutputFormat& format : kOutputFormats) formats.emplace(format.name, format.name);
  add_choice(command, "--format", report.format, formats, "Format of the report (default: text)");
  command.add_option("--report", report.file, help_on_file)->type_name("FILE");
}

void add_report_options(CLI::App& command, ReportOptions& report) {
  add_format_options(command, report, "Write the report here instead of to stdout");
  add_choice(command, "--fail-on", report.fail_on, {{"error", Severity::error}, {"warning", Severity::warning}},
             "The least severity that exits 1 (default: error)");
}

void add_doctor_options(CLI::App& command, JobOptions& job) {
  command.add_option("-o,--output", job.directory, "Folder to test (default: $WHYHANG_DIR, or whyhang-traces)")
      ->type_name("DIR");
  add_timeout(command, job.timeout, kDoctorTimeout, "Seconds that the test may take");
  add_operand(command, "PYTHON", job.command, "The Python of your job, after --");
  command.positionals_at_end();
}

void add_selftest_options(CLI::App& command, selftest::Options& options, JobOptions& job) {
  add_choice(command, "--format", options.prints_json, {{"text", false}, {"json", true}},
             "Format of the report (default: text)");
  command.add_option("--only", options.only, "Run this check and no others; it may be repeated")
      ->check(CLI::IsMember(selftest::names_of_checks()))
      ->option_text("NAME")
      ->allow_extra_args(false);
  command.add_option("-o,--output", options.directory, "Keep the jobs' traces and logs in this folder")
      ->type_name("DIR");
  add_timeout(command, options.timeout, selftest::kTimeForACheck, "Seconds that each check may take");
  add_operand(command, "PYTHON", job.command, "The Python of your job, after -- (default: python3)");
  command.positionals_at_end();
}

void add_attach_options(CLI::App& command, AttachOptions& options, JobOptions& job) {
  add_operand(command, "PID", options.processes,
              "The launcher or the ranks, with their descendants (default: your job on this machine)");
  command.add_option("-o,--output", options.output, "Save what was read, for `whyhang analyze`; - is standard output")
      ->type_name("DIR");
  add_timeout(command, job.timeout, kAttachTimeout, "Seconds to look for at most, and after which a wait is a stall");
  command.add_flag("--buckets", options.buckets, "Also show the readiness of every DDP bucket on every rank");
  command.add_flag("--native-stacks", job.native_stacks,
                   "Stop a running thread for a moment, to read its native stack");
}

void add_barrier_options(CLI::App& command, BarrierOptions& options) {
  add_operand(command, "FILE", options.files,
              "PTX, a cubin, SPIR-V, a CUDA or SYCL program or library, or a folder of them")
      ->required();
  command.add_option("--kernel", options.kernel, "Check only the kernels with this in their name")->type_name("NAME");
  command
      .add_option("--target", options.target,
                  kTargetChoices + std::string("\n(default: nvidia for CUDA, intel-xe for SPIR-V)"))
      ->type_name("T");
  command.add_option("--grid", options.grid, "Blocks in the launch (default: search)")->type_name("X,Y,Z");
  command.add_option("--block", options.block, "Threads in a block (default: search)")->type_name("X,Y,Z");
  command.add_option("--cluster", options.cluster, "Blocks in a cluster (default: the kernel's, or search)")
      ->type_name("X,Y,Z");
  command.add_flag("--machine-code", options.reads_machine_code, "Read the machine code even where there is PTX");
  command.add_flag("--each-kernel", options.lists_each_kernel, "Do not fold the findings of kernels that are alike");
  command
      .add_option(
          "--arg", options.arguments,
          "2=300 is a scalar, 2=i32:3,0 the memory behind a pointer, 0+16=5 the member at byte 16\n(default: search)")
      ->type_name("I=V")
      ->allow_extra_args(false);
  command.add_option("--subgroup-size", options.subgroup_size, "For SPIR-V (default: the kernel's, or the target's)")
      ->type_name("N")
      ->check(CLI::IsMember({1, 2, 4, 8, 16, 32, 64, 128}))
      ->option_text("N");
}

void add_examples(CLI::App& app) {
  const std::map<std::string, std::vector<std::string>> examples{
      {"whyhang",
       {"whyhang attach", "whyhang run -- torchrun --nproc-per-node 8 train.py",
        "whyhang check -- torchrun --nproc-per-node 2 train.py", "whyhang analyze whyhang-traces",
        "whyhang explain output-not-in-loss"}},
      {"run",
       {"whyhang run -- torchrun --nproc-per-node 8 train.py",
        "whyhang run --on-hang kill --timeout 900 -- python train.py",
        "whyhang run --format prometheus --report job.prom --on-finding ./page.sh -- python train.py"}},
      {"check",
       {"whyhang check -- torchrun --nproc-per-node 2 train.py",
        "whyhang check --format junit --report whyhang.xml -- python train.py"}},
      {"analyze",
       {"whyhang analyze whyhang-traces --buckets", "whyhang analyze dumps/ slurm-4112.out",
        "whyhang analyze whyhang-traces --format html --report hang.html"}},
      {"attach", {"whyhang attach", "whyhang attach 4110 --timeout 60", "whyhang attach -o hang"}},
      {"watch", {"whyhang watch whyhang-traces", "whyhang watch --once /scratch/traces"}},
      {"barriers", {"whyhang barriers libkernels.so", "whyhang barriers sum_row.ptx --grid 1 --block 128 --arg 2=300"}},
      {"doctor", {"whyhang doctor -- .venv/bin/python"}},
      {"selftest",
       {"whyhang selftest -- .venv/bin/python", "whyhang selftest --format json > selftest.json",
        "whyhang selftest --only stuck-kernel -o selftest-logs"}},
      {"dump", {"whyhang dump whyhang-traces/node-a-4112-*.whyhang | grep ^record"}},
      {"explain", {"whyhang explain unused-parameter", "whyhang explain settings"}},
      {"env", {"eval \"$(whyhang env -o traces)\""}},
      {"completions", {"source <(whyhang completions bash)", "whyhang completions fish | source"}}};
  for (const auto& [name, lines] : examples) {
    CLI::App& command = name == app.get_name() ? app : *app.get_subcommand(name);
    const bool judges = command.get_option_no_throw("--fail-on") != nullptr;
    command.footer(fmt::format(
        "{}Examples:\n  {}",
        judges ? "Exits 0 if nothing is found, 1 at a finding, 2 on bad usage or input, 3 with too little evidence.\n\n"
               : "",
        fmt::join(lines, "\n  ")));
  }
}

int dispatch(int argument_count, char** arguments) {
  if (argument_count == 3 && arguments[1] == std::string_view(kDoctorProbeCommand)) return doctor_probe(arguments[2]);
  if (argument_count == 6 && arguments[1] == std::string_view(kVerdictCommand))
    return verdict(arguments[2], arguments[3], arguments[4], arguments[5] == std::string_view("ended"));
  if (argument_count == 6 && arguments[1] == std::string_view(kJudgeTestCommand)) {
    JobOptions job{.timeout = std::stod(arguments[5])};
    for (const std::string& word : allowed_by_environment()) job.allowances.push_back(parse_allowance(word));
    return judge_test({arguments[2], arguments[3], std::stod(arguments[4])}, job);
  }
  CLI::App app("Tells you why a distributed training job hangs: the rank, the line and the fix.", "whyhang");
  app.set_version_flag("--version", "whyhang " WHYHANG_VERSION);
  app.require_subcommand(1);
  JobOptions job;
  ReportOptions report;
  job.native_stacks = trace::kNativeStacksSetting.is_on();

  CLI::App& run_command = *app.add_subcommand("run", "Record a job and watch it; the verdict goes to stderr");
  add_job_options(run_command, job, kRunTimeout);
  add_allow(run_command, job);
  run_command.add_flag("--native-stacks", job.native_stacks,
                       "Send a stalled rank one signal, to read its native stack");
  RunOptions run_options;
  add_choice(run_command, "--on-hang", run_options.kills_on_hang, {{"report", false}, {"kill", true}},
             "kill ends the ranks at a proven hang, and after --timeout if that is given (default: report)");
  run_command.add_option("--on-finding", run_options.on_finding, "Run this for each new error, with its JSON as input")
      ->type_name("CMD");
  add_format_options(run_command, report, "Keep the report current in this file");

  CLI::App& check_command = *app.add_subcommand("check", "Run a job as a CI gate; end it at a hang");
  add_job_options(check_command, job, kCheckTimeout);
  add_report_options(check_command, report);
  add_allow(check_command, job);

  CLI::App& analyze_command =
      *app.add_subcommand("analyze", "Give the verdict from the traces, dumps or logs of a job");
  AnalyzeOptions analyze_options;
  add_operand(analyze_command, "PATH", analyze_options.paths,
              "Folders, archives or files of traces, dumps and logs; - is standard input")
      ->required();
  analyze_command.add_flag("--buckets", analyze_options.buckets,
                           "Also show the readiness of every DDP bucket on every rank");
  analyze_command.add_flag("--verbose", analyze_options.verbose,
                           "Say on stderr which rules were tried, and why each declined");
  add_timeout(analyze_command, job.timeout, kRunTimeout);
  add_report_options(analyze_command, report);
  add_allow(analyze_command, job);

  CLI::App& attach_command =
      *app.add_subcommand("attach", "Give the verdict on a running job that was started without whyhang");
  AttachOptions attach_options;
  add_attach_options(attach_command, attach_options, job);
  add_report_options(attach_command, report);
  add_allow(attach_command, job);

  CLI::App& watch_command = *app.add_subcommand("watch", "Show the step, state and wait of each rank, live");
  bool once = false;
  add_operand(watch_command, "DIR", job.directory, "The job's traces (default: $WHYHANG_DIR, or whyhang-traces)");
  watch_command.add_flag("--once", once, "Print one table and exit");
  add_timeout(watch_command, job.timeout, kRunTimeout);

  CLI::App& barriers_command = *app.add_subcommand("barriers", "Find barriers that some threads miss, with no GPU");
  BarrierOptions barrier_options;
  add_barrier_options(barriers_command, barrier_options);
  add_report_options(barriers_command, report);

  CLI::App& doctor_command = *app.add_subcommand("doctor", "Test what can be recorded in this environment");
  add_doctor_options(doctor_command, job);

  CLI::App& selftest_command =
      *app.add_subcommand("selftest", "Run healthy and faulty jobs on this machine's GPUs, and check the verdicts");
  selftest::Options selftest_options;
  add_selftest_options(selftest_command, selftest_options, job);

  CLI::App& dump_command = *app.add_subcommand("dump", "Print the header, tables and records of one trace");
  std::filesystem::path trace_file;
  bool dumps_json = false;
  add_operand(dump_command, "TRACE", trace_file, "One file in a folder of traces")->required();
  add_choice(dump_command, "--format", dumps_json, {{"text", false}, {"json", true}}, "Format (default: text)");

  CLI::App& explain_command = *app.add_subcommand("explain", "Say what a finding means and how to fix it");
  std::string topic = "codes";
  bool as_markdown = false;
  add_operand(explain_command, "CODE", topic, "A finding's code or a setting; `codes` and `settings` list them");
  explain_command.add_flag("--markdown", as_markdown, "Print it as in the manual");

  CLI::App& env_command = *app.add_subcommand("env", "Print the lines that make a job script record");
  add_recording_options(env_command, job, kRunTimeout);

  CLI::App& completions_command = *app.add_subcommand("completions", "Print the completions for a shell");
  std::string shell;
  add_operand(completions_command, "SHELL", shell, "bash, fish or zsh")
      ->required()
      ->check(CLI::IsMember({"bash", "fish", "zsh"}));
  add_examples(app);

  // What follows `--` is the job's, and the parser must not split or interpret it.
  char** const end = arguments + argument_count;
  char** const separator = std::find(arguments, end, std::string_view("--"));
  const bool runs_job =
      argument_count > 1 && (arguments[1] == run_command.get_name() || arguments[1] == check_command.get_name() ||
                             arguments[1] == doctor_command.get_name() || arguments[1] == selftest_command.get_name());
  const bool has_command = runs_job && end - separator > 1;
  try {
    app.parse(has_command ? static_cast<int>(separator - arguments) + 2 : argument_count, arguments);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    const auto commands = app.get_subcommands();
    throw UsageError(std::string(error.what()) + "; see `whyhang " +
                     (commands.empty() ? "" : commands.front()->get_name() + " ") + "--help`");
  }
  if (has_command && job.command.size() == 1)
    job.command.assign(separator + 1, end);
  else if (has_command)
    throw UsageError("put `--` before the job's command, and whyhang's own options before that");

  if (barriers_command.parsed()) return barriers(barrier_options, report);
  if (doctor_command.parsed()) return doctor(job);
  if (selftest_command.parsed()) return selftest::run(selftest_options, job.command);
  if (dump_command.parsed()) return dump(trace_file, dumps_json);
  if (explain_command.parsed()) return explain(topic, as_markdown);
  if (env_command.parsed()) return env(job);
  if (completions_command.parsed()) return completions(app, shell);

  for (const std::string& word : allowed_by_environment()) job.allowances.push_back(parse_allowance(word));
  if (run_command.parsed()) return run(job, run_options, report);
  if (check_command.parsed()) return check(job, report);
  if (attach_command.parsed()) return attach_to_job(attach_options, job, report);
  if (watch_command.parsed()) return watch(job, once);
  return analyze(analyze_options, job, report);
}

}  // namespace
}  // namespace whyhang::cli

int main(int argument_count, char** arguments) {
  try {
    return whyhang::cli::dispatch(argument_count, arguments);
  } catch (const std::exception& error) {
    std::cerr << "whyhang: " << whyhang::printable(error.what()) << '\n';
    return whyhang::kBadInput;
  }
}
