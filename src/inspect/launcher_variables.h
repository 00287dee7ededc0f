// What launchers tell a process through its environment.
#pragma once

#include <charconv>
#include <initializer_list>
#include <optional>
#include <string>

#include "trace/format.h"

namespace whyhang::inspect {

inline std::optional<std::int32_t> parse_number(std::string_view text) {
  std::int32_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc{} && end == text.end() && number >= 0 ? std::optional(number) : std::nullopt;
}

// `value_of` gives the empty text for a variable that is not set.
template <typename ValueOf>
void describe_launch(trace::Header& header, const ValueOf& value_of) {
  const auto first_number = [&](std::initializer_list<const char*> variables) -> std::optional<std::int32_t> {
    for (const char* variable : variables) {
      if (const auto number = parse_number(value_of(variable))) return number;
    }
    return std::nullopt;
  };
  header.rank = first_number({"PADDLE_TRAINER_ID", "RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"})
                    .value_or(trace::kNoRank);
  header.world_size =
      first_number({"PADDLE_TRAINERS_NUM", "WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS"})
          .value_or(0);
  header.attempt = first_number({"TORCHELASTIC_RESTART_COUNT", "SLURM_RESTART_COUNT"}).value_or(0);
  header.has_restarts_left = first_number({"TORCHELASTIC_RESTART_COUNT"}).value_or(0) <
                             first_number({"TORCHELASTIC_MAX_RESTARTS"}).value_or(0);
  // Only a hint at which processes belong together. MASTER_ADDR is left out: nodes may spell it differently.
  std::string name;
  for (const char* variable :
       {"SLURM_JOB_ID", "SLURM_STEP_ID", "MASTER_PORT", "PMIX_NAMESPACE", "PADDLE_MASTER", "TORCHELASTIC_RUN_ID"}) {
    if (const std::string value(value_of(variable)); !value.empty())
      name += (name.empty() ? "" : " ") + (variable + ("=" + value));
  }
  trace::set_text(header.job, name);
}

}  // namespace whyhang::inspect
