// Random training loops that are legal by construction, and faults to plant in them.
#pragma once

#include <cstdlib>
#include <random>

#include "tests/unit/simulated_job.hpp"

namespace doctor::test {

// DOCTOR_SEEDS=100000 tries more jobs than CI has time for.
inline unsigned seeds(unsigned by_default) {
  const char* chosen = std::getenv("DOCTOR_SEEDS");
  return chosen != nullptr ? std::stoul(chosen) : by_default;
}

class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}

  // The standard distributions differ between libraries, and a seed must mean the same job everywhere.
  int below(std::size_t limit) { return static_cast<int>(engine_() % limit); }
  bool one_in(int odds) { return below(odds) == 0; }
  template <typename Items>
  auto pick(const Items& items) {
    return items[below(items.size())];
  }

 private:
  std::mt19937 engine_;
};

struct RandomJob {
  JobOptions options;
  std::vector<Program> bodies;  // what each rank does in one step
  int steps = 0;

  [[nodiscard]] std::vector<Program> programs() const;
};

RandomJob random_job(Dice& dice);

struct Fault {
  int rank;
  std::string description;
};

// Changes one step of one rank's program.
Fault plant_fault(Dice& dice, const RandomJob& job, std::vector<Program>& programs);

}  // namespace doctor::test
