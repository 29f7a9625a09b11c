/* random SEED PTX: makes random calls without end, and does each on the host too, one by one.
 *
 * Work goes to a random stream, which waits only for the other streams that it would race with. The
 * program ends with status 1 at the first error or wrong word. To a line of input it answers, after
 * ROUND more steps and a check of all of its memory, with its count of steps. */
#include <dlfcn.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef uint64_t word;
enum { THREADS = 32, BUFFERS = 10, STREAMS = 3, SLOTS = 4, ROUND = 200, PINNED_WORDS = 96 };
enum { LARGE_WORDS = 9 << 18, NON_BLOCKING = 1, UNTIMED = 2 };
enum { MIX, GATHER, CHASE, TALLY, SPILL, POINT, KERNELS };

/* Memory, with what it should hold, and the streams that have read or written it since each stream last waited. */
struct memory {
    word address, words;
    uint32_t *model;
    int read_by[STREAMS], written_by[STREAMS];
};

struct place {
    struct memory *in;
    word at;
};

struct visit {
    uint32_t *pinned, expected[PINNED_WORDS], number;
};

static struct memory buffers[BUFFERS], pinned[2], totals, factor, table;
static struct place pointers[SLOTS];
static word state, steps, kernels[KERNELS], streams[STREAMS], event, timed;
/* Of the present step. */
static int stream;

static void call(const char *name, const word *a) {
    uint32_t (*function)(word, word, word, word, word, word, word, word, word, word, word) =
        dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    uint32_t result = function(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10]);
    if (result) fprintf(stderr, "step %lu: %s gave %u\n", steps, name, result), _exit(1);
}

#define CALL(name, ...) call(name, (word[11]){__VA_ARGS__})

static word below(word bound) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 32) % bound;
}

static word address(struct place place) { return place.in->address + 4 * place.at; }
static uint32_t *model(struct place place) { return place.in->model + place.at; }
static struct memory *any_buffer(void) { return &buffers[below(BUFFERS)]; }
static word least(word one, word other) { return one < other ? one : other; }

/* Near either end, so that places in a large buffer meet too. */
static struct place within(struct memory *memory, word words) {
    word room = memory->words - words, at = below(least(room, 64) + 1);
    return (struct place){memory, below(2) ? at : room - at};
}

static struct memory *buffer_besides(struct memory *other) {
    struct memory *buffer = any_buffer();
    return buffer == other ? buffer_besides(other) : buffer;
}

static void compare(const uint32_t *found, const uint32_t *expected, word words, const char *what) {
    if (!memcmp(found, expected, 4 * words)) return;
    word i = 0;
    while (found[i] == expected[i]) i++;
    fprintf(stderr, "step %lu: word %lu of %s is %#x, not %#x\n", steps, i, what, found[i], expected[i]);
    _exit(1);
}

static void use(struct memory *memory, int writes) {
    int rivals = memory->written_by[stream] | (writes ? memory->read_by[stream] : 0);
    for (int other = 0; other < STREAMS; other++) {
        if (other == stream) continue;
        if (rivals >> other & 1) {
            CALL("cuEventRecord", event, streams[other]);
            CALL("cuStreamWaitEvent", streams[stream], event, 0);
        }
        (writes ? memory->written_by : memory->read_by)[other] |= 1 << stream;
    }
    memory->written_by[stream] &= ~rivals;
    memory->read_by[stream] &= ~rivals;
}

static void launch(int kernel, word to, word from, uint32_t number) {
    word parameters[] = {(word)&to, (word)&from, (word)&number};
    CALL("cuLaunchKernel", kernels[kernel], 1, 1, 1, THREADS, 1, 1, 0, streams[stream], (word)parameters, 0);
}

static void compute(int kernel, struct place to, struct place from, word first, word second) {
    uint32_t number = below(1u << 31), *source = model(from);
    use(to.in, 1), use(from.in, 0);
    launch(kernel, first, second, number);
    for (int i = 0; i < THREADS; i++) {
        uint32_t value = kernel == GATHER ? source[source[i] % THREADS] : source[i];
        model(to)[i] = model(to)[i] * 31 + value * (kernel == TALLY ? *factor.model : 1) + number;
    }
}

static void fill(struct place to, word words) {
    uint32_t value = below(1u << 31);
    use(to.in, 1);
    CALL("cuMemsetD32Async", address(to), value, words, streams[stream]);
    for (word i = 0; i < words; i++) model(to)[i] = value;
}

/* Often the whole of the smaller. */
static void copy(const char *function, struct memory *target, struct memory *source) {
    word most = least(target->words, source->words), words = below(2) ? most : 1 + below(most);
    struct place to = within(target, words), from = within(source, words);
    use(target, 1), use(source, 0);
    CALL(function, address(to), address(from), 4 * words, streams[stream]);
    memcpy(model(to), model(from), 4 * words);
}

static void upload(struct memory *target) {
    word words = 1 + below(least(target->words, 256));
    struct place to = within(target, words);
    for (word i = 0; i < words; i++) model(to)[i] = below(1u << 31);
    use(target, 1);
    CALL("cuMemcpyHtoDAsync_v2", address(to), (word)model(to), 4 * words, streams[stream]);
}

static void check(struct memory *memory) {
    uint32_t *found = malloc(4 * memory->words);
    use(memory, 0);
    CALL("cuMemcpyDtoHAsync_v2", (word)found, memory->address, 4 * memory->words, streams[stream]);
    CALL("cuStreamSynchronize", streams[stream]);
    compare(found, memory->model, memory->words, memory == &totals ? "the totals" : "a buffer");
    free(found);
}

static void on_host(struct visit *visit) {
    compare(visit->pinned, visit->expected, PINNED_WORDS, "pinned memory");
    for (int i = 0; i < PINNED_WORDS; i++) visit->pinned[i] += visit->number;
    free(visit);
}

static void visit(struct memory *memory) {
    struct visit *visit = malloc(sizeof *visit);
    *visit = (struct visit){(uint32_t *)memory->address, {0}, below(1000)};
    memcpy(visit->expected, memory->model, sizeof visit->expected);
    for (int i = 0; i < PINNED_WORDS; i++) memory->model[i] += visit->number;
    use(memory, 1);
    CALL("cuLaunchHostFunc", streams[stream], (word)on_host, (word)visit);
}

static void point(int slot) {
    pointers[slot] = within(any_buffer(), THREADS);
    word pointer = address(pointers[slot]), to = table.address + 8 * slot;
    use(&table, 1);
    if (below(2)) return launch(POINT, to, pointer, 0);
    CALL("cuMemcpyHtoDAsync_v2", to, (word)&pointer, 8, streams[stream]);
}

/* The first buffer spans chunks. Many others end just where the next could begin. */
static void renew(struct memory *buffer) {
    if (buffer->address) {
        use(buffer, 1);
        CALL("cuStreamSynchronize", streams[stream]);
        CALL("cuMemFree_v2", buffer->address);
    }
    buffer->words = buffer == buffers ? LARGE_WORDS : below(2) ? 128 : THREADS + below(1000);
    buffer->model = realloc(buffer->model, 4 * buffer->words);
    CALL("cuMemAlloc_v2", (word)&buffer->address, 4 * buffer->words);
    fill((struct place){buffer, 0}, buffer->words);
    for (int slot = 0; slot < SLOTS; slot++) {
        if (pointers[slot].in == buffer) point(slot);
    }
}

static void step(void) {
    stream = below(STREAMS);
    struct place to = within(any_buffer(), THREADS), from = within(buffer_besides(to.in), THREADS);
    struct place all_totals = {&totals, 0};
    int one = below(SLOTS), other = below(SLOTS);
    switch (below(40)) {
    case 0 ... 10: return compute(MIX, to, from, address(to), address(from));
    case 11 ... 12: return compute(MIX, to, to, address(to), address(to));
    case 13 ... 15: return compute(GATHER, to, from, address(to), address(from));
    case 16 ... 17: return use(&factor, 0), compute(TALLY, all_totals, from, 0, address(from));
    case 18 ... 19: return compute(SPILL, to, all_totals, address(to), 0);
    case 20:
        if (pointers[one].in == pointers[other].in) return;
        use(&table, 0);
        return compute(CHASE, pointers[one], pointers[other], table.address + 8 * one, table.address + 8 * other);
    case 21: return point(one);
    case 22 ... 23: return copy("cuMemcpyDtoDAsync_v2", to.in, from.in);
    case 24 ... 26: return copy("cuMemcpyHtoDAsync_v2", to.in, &pinned[below(2)]);
    case 27 ... 29: return copy("cuMemcpyDtoHAsync_v2", &pinned[below(2)], from.in);
    case 30: return visit(&pinned[below(2)]);
    case 31: return fill(to, 1 + below(THREADS));
    case 32: return fill((struct place){to.in, 0}, to.in->words);
    case 33 ... 34: return upload(to.in);
    case 35: return upload(&factor);
    case 36: return copy("cuMemcpyDtoDAsync_v2", &totals, from.in);
    case 37: return below(2) ? check(&totals) : check(buffer_besides(buffers));
    case 38: return CALL("cuEventRecord", timed, streams[stream]);
    default: return renew(to.in);
    }
}

static void variable(struct memory *memory, word module, const char *name) {
    CALL("cuModuleGetGlobal_v2", (word)&memory->address, (word)&memory->words, module, (word)name);
    memory->model = calloc(memory->words /= 4, 4);
}

static void prepare(const char *ptx) {
    const char *names[KERNELS] = {"mix", "gather", "chase", "tally", "spill", "point"};
    word context, module;
    CALL("cuInit", 0);
    CALL("cuDevicePrimaryCtxRetain", (word)&context, 0);
    CALL("cuCtxSetCurrent", context);
    CALL("cuModuleLoad", (word)&module, (word)ptx);
    for (int i = 0; i < KERNELS; i++) CALL("cuModuleGetFunction", (word)&kernels[i], module, (word)names[i]);
    for (int i = 0; i < STREAMS; i++) CALL("cuStreamCreate", (word)&streams[i], NON_BLOCKING);
    CALL("cuEventCreate", (word)&event, UNTIMED);
    CALL("cuEventCreate", (word)&timed, 0);
    variable(&totals, module, "totals");
    variable(&factor, module, "factor");
    *factor.model = 3;
    for (int i = 0; i < 2; i++) {
        pinned[i] = (struct memory){.words = PINNED_WORDS, .model = calloc(PINNED_WORDS, 4)};
        CALL("cuMemAllocHost_v2", (word)&pinned[i].address, 4 * PINNED_WORDS);
        memset((void *)pinned[i].address, 0, 4 * PINNED_WORDS);
    }
    CALL("cuMemAlloc_v2", (word)&table.address, 8 * SLOTS);
    for (int i = 0; i < BUFFERS; i++) renew(&buffers[i]);
    for (int i = 0; i < SLOTS; i++) point(i);
}

int main(int count, char **arguments) {
    state = strtoull(arguments[1], NULL, 10);
    prepare(arguments[2]);
    dprintf(STDOUT_FILENO, "%d\n", getpid());
    for (word due = 0;;) {
        step();
        if (++steps == due) {
            for (int i = 0; i < BUFFERS; i++) check(&buffers[i]);
            check(&totals), visit(&pinned[0]), visit(&pinned[1]);
            CALL("cuCtxSynchronize", 0);
            dprintf(STDOUT_FILENO, "%lu\n", steps);
        }
        if (poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, 0)) {
            if (read(STDIN_FILENO, &(char){0}, 1) < 1) return 0;
            due = steps + ROUND;
        }
    }
}
