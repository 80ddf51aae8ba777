#include <stdio.h>

#include "nccl_doctor.h"

int main(void) {
  for (int step = 0; step < 7; ++step) nccl_doctor_step();
  puts("trained");
  return 0;
}
