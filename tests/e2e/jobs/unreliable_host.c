// Preloaded into a monitor alone. It sets the wall clock off by CLOCK_SKEW seconds, and while the file
// SLOW_WHILE exists, it makes each rename take SLOW_SECONDS, as on an overloaded file server. What the
// monitor writes to the others reaches them REPLY_MILLISECONDS before the call returns.
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static long number(const char* name) {
  const char* text = getenv(name);
  return text != NULL ? strtol(text, NULL, 10) : 0;
}

__attribute__((constructor)) static void spare_the_job(void) {
  unsetenv("LD_PRELOAD");
}

int clock_gettime(clockid_t clock, struct timespec* time) {
  const int result = ((int (*)(clockid_t, struct timespec*))dlsym(RTLD_NEXT, "clock_gettime"))(clock, time);
  if (clock == CLOCK_REALTIME) time->tv_sec += number("CLOCK_SKEW");
  return result;
}

int rename(const char* from, const char* to) {
  const char* flag = getenv("SLOW_WHILE");
  for (long left = number("SLOW_SECONDS"); flag != NULL && access(flag, F_OK) == 0 && left > 0; --left)
    sleep(1);
  const int result = ((int (*)(const char*, const char*))dlsym(RTLD_NEXT, "rename"))(from, to);
  if (result == 0 && strstr(to, "/.exchange/") != NULL) usleep(1000 * number("REPLY_MILLISECONDS"));
  return result;
}
