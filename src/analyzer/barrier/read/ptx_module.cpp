#include "analyzer/barrier/read/ptx_module.h"

#include <algorithm>
#include <cstring>
#include <unordered_set>

namespace whyhang::barrier {
namespace {

constexpr std::uint64_t kMaxThreadsPerBlock = 1024;

std::size_t find_fast(std::string_view text, std::string_view part, std::size_t from = 0) {
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found == nullptr ? std::string_view::npos : static_cast<const char*>(found) - text.data();
}

std::vector<PtxVariable> take_parameter_list(PtxLexer& lexer) {
  std::vector<PtxVariable> parameters;
  if (!lexer.take_if("(") || lexer.take_if(")")) return parameters;
  do {
    parameters.push_back(take_ptx_variable(lexer));
  } while (lexer.take_if(","));
  lexer.expect(")");
  return parameters;
}

Dimensions take_dimensions(PtxLexer& lexer) {
  Dimensions dimensions{1, 1, 1};
  for (std::uint32_t& size : dimensions) {
    size = std::clamp<std::uint64_t>(lexer.take_number(), 1, kMaxThreadsPerBlock);
    if (!lexer.take_if(",")) break;
  }
  return dimensions;
}

}  // namespace

PtxModule::PtxModule(std::string text) : text_(std::move(text)) {
  PtxLexer lexer(text_, text_.starts_with("\xef\xbb\xbf") ? 3 : 0);
  while (!lexer.at_end()) read_statement(lexer);
}

void PtxModule::read_statement(PtxLexer& lexer) {
  if (!lexer.at_directive()) lexer.expect(".entry");
  const std::string_view directive = lexer.take();
  if (directive == ".visible" || directive == ".extern" || directive == ".weak" || directive == ".common") {
    if (lexer.at_end()) lexer.take();
    // A variable of another module may point to any function of that module.
    device_functions_may_sync_ |= directive == ".extern" && (lexer.peek() == ".global" || lexer.peek() == ".const");
  } else if (directive == ".version" || directive == ".target" || directive == ".address_size") {
    do lexer.take();
    while (lexer.take_if(","));
  } else if (directive == ".entry" || directive == ".func") {
    read_function(lexer, directive == ".entry");
  } else if (directive == ".file") {
    read_file_name(lexer);
  } else if (directive == ".section") {
    while (lexer.peek() != "{") lexer.take();
    lexer.skip_braces();
  } else if (directive == ".global" || directive == ".const" || directive == ".shared" || directive == ".local") {
    const Space space = directive == ".shared" ? Space::shared : directive == ".local" ? Space::local : Space::global;
    PtxVariable variable;
    do {
      variable = take_ptx_variable(lexer, variable);
      globals_[variable.name] = {space, variable.bytes};
    } while (lexer.take_if(","));
    lexer.skip_statement();
  } else if (directive == ".alias") {
    const std::string_view alias = lexer.take_word();
    lexer.expect(",");
    if (const PtxFunction* function = find_function(lexer.take_word())) functions_[alias] = PtxFunction(*function);
    lexer.skip_statement();
  } else {
    lexer.skip_statement();
  }
}

void PtxModule::read_file_name(PtxLexer& lexer) {
  std::string& name = files_[lexer.take_number()];
  // Some compilers give the folder first.
  do {
    const std::string_view part = lexer.take();
    if (part.size() < 2 || !part.starts_with('"') || !part.ends_with('"')) lexer.fail("expected a quoted file name");
    name += name.empty() ? "" : "/";
    name += part.substr(1, part.size() - 2);
  } while (lexer.peek().starts_with('"'));
  while (lexer.take_if(",")) lexer.take();
}

void PtxModule::read_function(PtxLexer& lexer, bool is_kernel) {
  PtxFunction function;
  if (lexer.take_if(".attribute")) {
    while (!lexer.at_word() && lexer.peek() != ")") lexer.take();
    lexer.take_if(")");
  }
  if (!is_kernel) function.results = take_parameter_list(lexer);
  function.name = lexer.take_word();
  function.parameters = take_parameter_list(lexer);
  while (lexer.peek() != "{") {
    const std::string_view token = lexer.take();
    if (token == ";") {
      functions_.try_emplace(function.name, std::move(function));
      return;
    }
    if (token == ".reqntid") function.required_block = take_dimensions(lexer);
    if (token == ".reqnctapercluster") function.required_cluster = take_dimensions(lexer);
    if (token == ".maxnreg") function.max_registers = take_dimensions(lexer)[0];
    if (token == ".minnctapersm") function.min_blocks = take_dimensions(lexer)[0];
    if (token == ".pragma") lexer.skip_statement();
    if (token == ".maxntid") {
      const auto [x, y, z] = take_dimensions(lexer);
      function.max_threads = std::min<std::uint64_t>(std::uint64_t{x} * y * z, kMaxThreadsPerBlock);
    }
  }
  function.body = lexer.offset();
  const std::string_view body = lexer.skip_braces();
  index_body(function, body);
  // Labels are numbered through the module, so copies of one kernel differ in their text, but hardly in its lines.
  if (is_kernel)
    entries_.push_back({std::string(function.name), 1 + static_cast<std::uint64_t>(std::ranges::count(body, '\n'))});
  device_functions_may_sync_ |= !is_kernel && function.mentions_sync;
  functions_[function.name] = std::move(function);
}

// This errs towards "has a sync", which only costs the time to lower the kernel.
void PtxModule::index_body(PtxFunction& function, std::string_view body) const {
  for (const std::string_view sign : {".sync", "bar.", "barrier", ".volatile", ".acquire", ".relaxed", "atom."}) {
    for (std::size_t at = 0; !function.mentions_sync && (at = find_fast(body, sign, at)) != std::string_view::npos;
         ++at) {
      function.mentions_sync = at < 3 || body.substr(at - 3, 7) != "membar.";
    }
  }
  for (std::size_t at = 0; (at = find_fast(body, "call", at)) != std::string_view::npos; ++at) {
    const char before = at == 0 ? ' ' : body[at - 1];
    if (before > ' ' && before != ';' && before != '{' && before != ':') continue;
    PtxLexer lexer(text_, function.body + 1 + at);
    const std::string_view word = lexer.take();
    if (word != "call" && word != "call.uni") continue;
    if (lexer.peek() == "(") {
      while (!lexer.at_end() && lexer.peek() != ";" && lexer.take() != ")") {
      }
      lexer.take_if(",");
    }
    function.callees.push_back(lexer.peek());
  }
}

const PtxFunction* PtxModule::find_function(std::string_view name) const {
  const auto found = functions_.find(name);
  return found == functions_.end() ? nullptr : &found->second;
}

const PtxGlobal* PtxModule::find_global(std::string_view name) const {
  const auto found = globals_.find(name);
  return found == globals_.end() ? nullptr : &found->second;
}

std::string_view PtxModule::file_name(std::uint64_t index) const {
  const auto found = files_.find(index);
  return found == files_.end() ? std::string_view() : found->second;
}

bool PtxModule::may_sync(std::string_view callee) const {
  std::unordered_set<std::string_view> seen{callee};
  for (std::vector<std::string_view> pending{callee}; !pending.empty();) {
    const PtxFunction* function = find_function(pending.back());
    pending.pop_back();
    if (function == nullptr) {
      if (device_functions_may_sync_) return true;
      continue;
    }
    if (function->mentions_sync || (function->body == 0 && !is_runtime_function(function->name))) return true;
    for (const std::string_view next : function->callees) {
      if (seen.insert(next).second) pending.push_back(next);
    }
  }
  return false;
}

std::optional<Kernel> PtxModule::lower(std::size_t entry) const {
  const std::string& symbol = entries_.at(entry).symbol;
  if (!may_sync(symbol)) return std::nullopt;
  return lower_ptx_kernel(*this, *find_function(symbol));
}

std::unique_ptr<Program> read_ptx(std::string text) { return std::make_unique<PtxModule>(std::move(text)); }

}  // namespace whyhang::barrier
