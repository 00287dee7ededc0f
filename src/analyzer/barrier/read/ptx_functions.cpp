// Lowers the body of a PTX function: its declarations, operands, control flow and calls, which are inlined.
#include <deque>

#include "analyzer/barrier/read/ptx_module.h"
#include "analyzer/barrier/read/ptx_statement.h"
#include "analyzer/ingest/io/cursor.h"

namespace whyhang::barrier {
namespace {

constexpr std::size_t kDeepestPtxCall = 64;
constexpr std::size_t kDeepestScope = 256;
constexpr std::uint64_t kDynamicSharedBytes = 1U << 20U;

// What the inlined functions of one kernel share.
struct PtxKernelState {
  const PtxModule& module;
  Builder builder{Language::cuda};
  std::unordered_map<std::string_view, Reg> globals;
  std::vector<const PtxFunction*> call_stack;
};

class PtxFunctionLowerer {
 public:
  PtxFunctionLowerer(PtxKernelState& state, const PtxFunction& function, PlaceId caller)
      : state_(state), builder_(state.builder), lexer_(state.module.text(), function.body), caller_(caller) {
    scopes_.emplace_back();
    line_.caller = caller;
    state_.call_stack.push_back(&function);
  }

  void bind(std::string_view name, Reg value) { scopes_.front().names[name] = value; }

  // Leaves the builder where the function has returned.
  void run() {
    return_block_ = builder_.new_block();
    do {
      read_statement();
    } while (scopes_.size() > 1);
    for (const auto& [name, label] : scopes_.front().labels)
      lexer_.fail("no label `" + std::string(name) + "` above here");
    builder_.jump(return_block_);
    builder_.enter(return_block_);
    state_.call_stack.pop_back();
  }

 private:
  // `%r<42>`
  struct RegisterRange {
    std::string_view prefix;
    std::uint64_t count = 0;
    Reg first = kUndefined;
  };

  struct NameScope {
    std::vector<RegisterRange> ranges;
    std::unordered_map<std::string_view, Reg> names;
    std::map<std::string_view, Label> labels;
  };

  void read_statement() {
    if (lexer_.take_if("{")) {
      if (scopes_.size() > kDeepestScope) lexer_.fail("braces are nested too deeply");
      scopes_.emplace_back();
    } else if (lexer_.take_if("}")) {
      close_scope();
    } else if (lexer_.at_directive()) {
      read_directive();
    } else if (!lexer_.take_if(";")) {
      read_instruction();
    }
  }

  BlockId block_at(std::string_view label) { return builder_.block_of(scopes_.back().labels[label]); }

  // A label that was used but not defined between these braces is one of the scope around them.
  void close_scope() {
    const NameScope closed = std::move(scopes_.back());
    scopes_.pop_back();
    const BlockId current = builder_.current_block();
    for (const auto& [name, inner] : closed.labels) {
      if (inner.is_defined) continue;
      builder_.enter(inner.block);
      builder_.jump(block_at(name));
    }
    builder_.enter(current);
  }

  void read_directive() {
    const std::string_view directive = lexer_.take();
    if (directive == ".loc") return read_line_information();
    if (directive == ".file") return lexer_.skip_line();
    const bool is_local = directive == ".local" || directive == ".param";
    if (directive == ".reg" || directive == ".shared" || is_local) {
      PtxVariable variable;
      do {
        variable = take_ptx_variable(lexer_, variable);
        if (directive != ".reg") {
          scopes_.back().names[variable.name] =
              builder_.new_object(is_local ? Space::local : Space::shared, variable.bytes);
        } else if (lexer_.take_if("<")) {
          const std::uint64_t count = lexer_.take_number();
          scopes_.back().ranges.push_back({variable.name, count, builder_.new_registers(count)});
          lexer_.expect(">");
        } else {
          scopes_.back().names[variable.name] = builder_.new_registers();
        }
      } while (lexer_.take_if(","));
    }
    lexer_.skip_statement();
  }

  using Position = std::array<std::uint64_t, 3>;  // file, line, column

  Position take_position() { return {lexer_.take_number(), lexer_.take_number(), lexer_.take_number()}; }

  // `inlined_at` repeats the position of an earlier `.loc`, which has the rest of the chain.
  void read_line_information() {
    const Position position = take_position();
    Place place{state_.module.file_name(position[0]), static_cast<std::uint32_t>(position[1]), caller_};
    while (lexer_.take_if(",")) {
      if (lexer_.take_word() != "inlined_at") {
        lexer_.take();
        if (lexer_.take_if("+")) lexer_.take();
        continue;
      }
      const Position call = take_position();
      const auto known = places_.find(call);
      place.caller =
          known != places_.end()
              ? known->second
              : builder_.new_place({state_.module.file_name(call[0]), static_cast<std::uint32_t>(call[1]), caller_});
    }
    if (place.line == 0) return;
    // With -G nothing says what was inlined where, so a line of another file is put under the function's latest own.
    if (own_file_.empty()) own_file_ = place.file;
    const bool is_own = place.caller == caller_ && place.file == own_file_;
    if (place.caller == caller_ && !is_own) place.caller = latest_own_line_;
    line_ = place;
    const PlaceId id = places_[position] = builder_.new_place(place);
    if (is_own) latest_own_line_ = id;
  }

  PlaceId here() {
    line_.text_offset = statement_offset_;
    return builder_.new_place(line_);
  }

  Reg find_declared(std::string_view name) const {
    for (std::size_t depth = scopes_.size(); depth-- > 0;) {
      const NameScope* const scope = &scopes_[depth];
      for (const RegisterRange& range : scope->ranges) {
        if (!name.starts_with(range.prefix)) continue;
        const auto index = parse_number<std::uint64_t>(name.substr(range.prefix.size()));
        if (index && *index < range.count) return range.first + *index;
      }
      if (scope->names.empty()) continue;
      if (const auto found = scope->names.find(name); found != scope->names.end()) return found->second;
    }
    return kUndefined;
  }

  // Returns kUndefined unless it is one of a cluster's.
  Reg cluster_register(std::string_view base, unsigned axis) {
    const auto size = [&](unsigned along) { return builder_.special(Special::cluster_size, along); };
    const auto by_size = [&](Op op, Special special) {
      return builder_.emit(op, 32, builder_.special(special, axis), size(axis));
    };
    if (base == "%cluster_ctarank") return builder_.special(Special::rank_in_cluster);
    if (base == "%cluster_nctaid") return size(axis);
    if (base == "%cluster_ctaid") return by_size(Op::remainder_unsigned, Special::block_id);
    if (base == "%clusterid") return by_size(Op::divide_unsigned, Special::block_id);
    if (base == "%nclusterid") return by_size(Op::divide_unsigned, Special::grid_size);
    return base == "%cluster_nctarank" ? builder_.blocks_in_cluster() : kUndefined;
  }

  Reg special_register(std::string_view name) {
    const std::string_view base = name.substr(0, name.find('.'));
    const unsigned axis = name.ends_with(".y") ? 1 : name.ends_with(".z") ? 2 : 0;
    if (base == "%tid") return builder_.special(Special::thread_id, axis);
    if (base == "%ntid") return builder_.special(Special::block_size, axis);
    if (base == "%ctaid") return builder_.special(Special::block_id, axis);
    if (base == "%nctaid") return builder_.special(Special::grid_size, axis);
    if (base == "%laneid") return builder_.special(Special::lane_id);
    if (base == "%warpid") return builder_.special(Special::warp_id);
    if (base == "%envreg1" || base == "%envreg2") return builder_.special(Special::grid_workspace);
    if (base.starts_with("%lanemask_")) return builder_.lane_mask(relations_of(base.substr(base.find('_') + 1)));
    if (const Reg of_cluster = cluster_register(base, axis)) return of_cluster;
    if (base.starts_with("%clock") || base.starts_with("%globaltimer") || base.starts_with("%pm")) {
      return builder_.special(Special::unknown_of_thread);
    }
    if (base == "%smid") return builder_.special(Special::unknown_of_block);
    for (const std::string_view fixed : {"%n", "%envreg", "%gridid", "%is_explicit", "%reserved", "%current_graph"}) {
      if (base.starts_with(fixed)) return builder_.opaque({});
    }
    return base.ends_with("_smem_size") ? builder_.opaque({}) : kUndefined;
  }

  Reg address_of_global(std::string_view name, const PtxGlobal& global) {
    // All arrays of dynamic shared memory start at one address.
    const bool is_dynamic = global.space == Space::shared && global.bytes == 0;
    Reg& address = state_.globals[is_dynamic ? "" : name];
    if (address == kUndefined)
      address = builder_.new_object(global.space, is_dynamic ? kDynamicSharedBytes : global.bytes);
    return address;
  }

  Reg resolve(std::string_view name) {
    if (const Reg declared = find_declared(name)) return declared;
    if (name == "_") return builder_.new_registers();
    if (name == "WARP_SZ") return builder_.constant(kWarpSize);
    if (const Reg special = name.starts_with('%') ? special_register(name) : kUndefined) return special;
    if (const PtxGlobal* global = state_.module.find_global(name)) return address_of_global(name, *global);
    if (state_.module.find_function(name) != nullptr) return builder_.opaque({});
    if (find_declared(name.substr(0, name.find('.'))) == kUndefined) {
      lexer_.fail("`" + std::string(name.substr(0, 60)) + "` is not declared");
    }
    return scopes_.front().names[name] = builder_.new_registers();  // a part of a vector register
  }

  Reg take_term() {
    if (lexer_.take_if("!")) return builder_.negate(resolve(lexer_.take_word()));
    if (lexer_.at_word()) return resolve(lexer_.take());
    const bool is_negative = lexer_.take_if("-");
    const bool is_inverted = lexer_.take_if("~");
    if (lexer_.peek() == "(") return skip_expression();
    const bool is_fraction = lexer_.peek().find('.') != std::string_view::npos;
    const unsigned real_width = statement_.types.empty() || statement_.types.back().bits != 64 ? 32 : 64;
    const std::uint64_t number = lexer_.take_number(real_width);
    if (is_negative) return builder_.constant(is_fraction ? number ^ (1ULL << (real_width - 1)) : 0 - number);
    return builder_.constant(is_inverted ? ~number : number);
  }

  // Constant expressions beyond sums are rare, and left unknown.
  Reg take_expression() {
    Reg value = take_term();
    while (lexer_.peek() == "+" || lexer_.peek() == "-") {
      const Op op = lexer_.take() == "+" ? Op::add : Op::subtract;
      const Reg term = take_term();
      if (op != Op::add || term != builder_.constant(0)) value = builder_.emit(op, 64, value, term);
    }
    const bool goes_on =
        !lexer_.at_end() && std::string_view("(*/<>&^").find(lexer_.peek()[0]) != std::string_view::npos;
    return goes_on ? skip_expression() : value;
  }

  Reg skip_expression() {
    while (lexer_.at_end() || std::string_view(",;]}").find(lexer_.peek()[0]) == std::string_view::npos) lexer_.take();
    return builder_.opaque({});
  }

  void take_elements() {
    if (lexer_.take_if("{")) {
      do statement_.elements.push_back(take_expression());
      while (lexer_.take_if(","));
      lexer_.expect("}");
    } else {
      statement_.elements.push_back(take_expression());
    }
    if (lexer_.take_if("|")) statement_.elements.push_back(take_expression());
  }

  void take_operands() {
    if (lexer_.take_if(";")) return;
    do {
      PtxStatement::Operand operand{.first = statement_.elements.size(), .is_address = lexer_.take_if("[")};
      do take_elements();
      while (operand.is_address && lexer_.take_if(","));
      if (operand.is_address) lexer_.expect("]");
      lexer_.take_if(".unified");
      operand.count = statement_.elements.size() - operand.first;
      statement_.operands.push_back(operand);
    } while (lexer_.take_if(","));
    lexer_.expect(";");
  }

  void define_label(std::string_view name) {
    if (lexer_.take_if(".branchtargets")) {
      std::vector<std::string_view>& targets = branch_targets_[name];
      do targets.push_back(lexer_.take_word());
      while (lexer_.take_if(","));
      return;
    }
    if (lexer_.peek() == ".callprototype" || lexer_.peek() == ".calltargets") return;
    Label& defined = scopes_.back().labels[name];
    if (defined.is_defined) lexer_.fail("the label `" + std::string(name) + "` is defined twice");
    defined.is_defined = true;
    builder_.jump(builder_.block_of(defined));
    builder_.enter(defined.block);
  }

  void read_instruction() {
    statement_offset_ = lexer_.offset();
    const Reg guard = lexer_.take_if("@") ? take_term() : kUndefined;
    const std::string_view word = lexer_.take_word();
    if (lexer_.take_if(":")) return define_label(word);
    statement_.start(word);
    if (guard == kUndefined) return lower_instruction();
    const bool jumps = statement_.name == "bra";
    const BlockId guarded = jumps ? block_at(lexer_.take_word()) : builder_.new_block();
    const BlockId after = builder_.new_block();
    builder_.branch(guard, guarded, after, here());
    if (!jumps) {
      builder_.enter(guarded);
      lower_instruction();
      builder_.jump(after);
    }

    builder_.enter(after);
  }

  void lower_instruction() {
    const std::string_view name = statement_.name;
    if (name == "bra") return builder_.jump(block_at(lexer_.take_word()));
    if (name == "brx") return lower_indexed_branch();
    if (name == "call") return lower_call();
    if (name == "ret") return builder_.jump(return_block_);
    if (name == "exit") return builder_.end(Ending::leave);
    if (name == "trap" || name == "brkpt") return builder_.end(Ending::trap);
    take_operands();
    if (is_ptx_sync(statement_)) return lower_ptx_sync(builder_, statement_, here());
    if (is_ptx_async(statement_)) return lower_ptx_async(builder_, statement_, here());
    if (!lower_ptx_memory_access(builder_, statement_)) lower_ptx_arithmetic(builder_, statement_);
  }

  void lower_indexed_branch() {
    const Reg index = take_expression();
    lexer_.expect(",");
    const auto targets = branch_targets_.find(lexer_.take_word());
    if (targets == branch_targets_.end()) lexer_.fail("`brx` has no list of targets");
    const PlaceId place = here();
    for (std::size_t choice = 0; choice + 1 < targets->second.size(); ++choice) {
      const BlockId otherwise = builder_.new_block();
      const Reg is_chosen = builder_.equal(32, index, builder_.constant(choice));
      builder_.branch(is_chosen, block_at(targets->second[choice]), otherwise, place);
      builder_.enter(otherwise);
    }
    builder_.jump(block_at(targets->second.back()));
  }

  std::vector<Reg> take_call_list() {
    std::vector<Reg> list;
    lexer_.expect("(");
    while (!lexer_.take_if(")")) {
      list.push_back(take_term());
      lexer_.take_if(",");
    }
    return list;
  }

  bool is_variable(Reg reg) const { return builder_.kernel().registers[reg].object != kNoObject; }

  void lower_unseen_call(const std::vector<Reg>& results) {
    for (const Reg result : results) {
      const Reg unknown = builder_.special(Special::unknown_of_thread);
      if (is_variable(result)) {
        builder_.store(result, unknown, 64);
      } else {
        builder_.assign(result, unknown);
      }
    }
  }

  // A `.param` variable is passed as its address, so the callee works on the caller's own.
  void lower_call() {
    std::vector<Reg> results;
    if (lexer_.peek() == "(") {
      results = take_call_list();
      lexer_.expect(",");
    }
    const std::string_view name = lexer_.take_word();
    const std::vector<Reg> arguments =
        lexer_.take_if(",") && lexer_.peek() == "(" ? take_call_list() : std::vector<Reg>();
    lexer_.skip_statement();
    if (name == "__assertfail") return builder_.end(Ending::trap);

    const PtxFunction* callee = state_.module.find_function(name);
    const bool recurses = std::ranges::find(state_.call_stack, callee) != state_.call_stack.end() ||
                          state_.call_stack.size() > kDeepestPtxCall;
    if (callee == nullptr || callee->body == 0 || recurses) {
      if (!state_.module.may_sync(name)) return lower_unseen_call(results);
      if (callee == nullptr) throw Unsupported::indirect_call();
      throw recurses ? Unsupported::recursion() : Unsupported::external_call();
    }
    if (arguments.size() != callee->parameters.size() || results.size() != callee->results.size()) {
      lexer_.fail("the call above does not fit its function");
    }
    PtxFunctionLowerer inlined(state_, *callee, here());
    for (std::size_t index = 0; index < results.size(); ++index)
      inlined.bind(callee->results[index].name, results[index]);
    for (std::size_t index = 0; index < arguments.size(); ++index) {
      const Reg argument = arguments[index];
      inlined.bind(callee->parameters[index].name,
                   is_variable(argument) ? argument : builder_.emit(Op::copy, 64, argument));
    }
    inlined.run();
  }

  PtxKernelState& state_;
  Builder& builder_;
  PtxLexer lexer_;
  PlaceId caller_;
  BlockId return_block_ = 0;
  std::deque<NameScope> scopes_;  // the first has the parameters
  std::map<std::string_view, std::vector<std::string_view>> branch_targets_;
  std::map<Position, PlaceId> places_;
  Place line_;
  std::string_view own_file_;
  PlaceId latest_own_line_ = kNowhere;
  PtxStatement statement_;
  std::size_t statement_offset_ = 0;
};

// A kernel that has setmaxnreg is given all the registers that its bounds allow.
std::uint32_t registers_at_launch(const PtxFunction& function) {
  constexpr std::uint64_t kRegistersOfAProcessor = 65536;
  constexpr std::uint64_t kMostOfAThread = 256;
  constexpr std::uint64_t kUnit = 8;
  const auto [x, y, z] = function.required_block;
  const std::uint64_t threads = std::max<std::uint64_t>(function.max_threads, std::uint64_t{x} * y * z);
  if (threads == 0 && function.max_registers == 0) return 0;
  const std::uint64_t stated = function.max_registers == 0 ? kMostOfAThread : function.max_registers + kUnit - 1;
  return std::min(stated, kRegistersOfAProcessor / std::max<std::uint64_t>(1, threads * function.min_blocks)) / kUnit *
         kUnit;
}

}  // namespace

void PtxStatement::start(std::string_view mnemonic) {
  whole_mnemonic = mnemonic;
  modifiers.clear();
  types.clear();
  operands.clear();
  elements.clear();
  std::size_t dot = mnemonic.find('.');
  name = mnemonic.substr(0, dot);
  while (dot != std::string_view::npos) {
    mnemonic.remove_prefix(dot + 1);
    dot = mnemonic.find('.');
    const std::string_view part = mnemonic.substr(0, dot);
    if (const auto parsed = parse_ptx_type(part)) {
      types.push_back(*parsed);
    } else {
      modifiers.push_back(part.substr(0, part.find(':')));
    }
  }
}

Kernel lower_ptx_kernel(const PtxModule& module, const PtxFunction& function) {
  PtxKernelState state{module};
  PtxFunctionLowerer lowerer(state, function, kNowhere);
  for (const PtxVariable& parameter : function.parameters) {
    lowerer.bind(parameter.name, state.builder.new_parameter(parameter.bytes, parameter.is_array));
    if (parameter.is_float && !parameter.is_array) {
      state.builder.kernel().parameters.back().fields = {
          {0, static_cast<std::uint32_t>(parameter.bytes), Field::Kind::real}};
    }
  }
  lowerer.run();
  state.builder.end(Ending::leave);
  Kernel& kernel = state.builder.kernel();
  kernel.text = module.text();
  kernel.required_block = function.required_block;
  kernel.required_cluster = function.required_cluster;
  kernel.registers_per_thread = registers_at_launch(function);
  kernel.max_threads = function.max_threads;
  return std::move(kernel);
}

}  // namespace whyhang::barrier
