/* A model as one static Linux program, which reads and writes the same CSV as `edgethermo-device run`. */
#include "calendar.h"
#include "csv.h"
#include "selftest.c"

#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { CHANNELS = MODEL_INPUTS - 1, ABSENT = -1 };

static _Alignas(64) model_state state;
static float settings[MODEL_SETTINGS + 1], outputs[MODEL_OUTPUTS];
static char *cells[MAX_CELLS];

static int is_named(char *cell, const heading *wanted) { return same(cell, wanted->name); }
static int is_named_alike(char *cell, const heading *wanted) { return alike(cell, wanted->name); }

/* Whether a cell is the stem and then one of the endings, each of which a newline closes. */
static int fits(char *cell, const heading *wanted) {
    size_t size = length(cell = strip(cell));
    for (const char *ending = wanted->endings, *end; *ending; ending = end + 1) {
        for (end = ending; *end != '\n';) end++;
        const char *from = end;
        char *cut = cell + size;
        while (from > ending && cut > cell && from[-1] == cut[-1]) from--, cut--;
        if (from > ending) continue;
        char kept = *cut;
        *cut = 0;
        int found = alike(cell, wanted->stem);
        *cut = kept;
        if (found) return 1;
    }
    return 0;
}

static long find(const heading *wanted, size_t width, int (*matches)(char *, const heading *)) {
    long found = ABSENT;
    for (size_t i = 0; i < width; i++) {
        /* An apostrophe is how a name that looks like a formula is written. */
        if (!matches(cells[i], wanted) && !(*cells[i] == '\'' && matches(cells[i] + 1, wanted))) continue;
        if (found != ABSENT) REFUSE("the header has the column '", wanted->name, "' more than once. Keep one.");
        found = (long)i;
    }
    return found;
}

/* Where the header has a column. Case, spaces and its unit count only if they tell two columns apart. */
static long column(const heading *wanted, size_t width) {
    long found = find(wanted, width, is_named);
    if (found == ABSENT) found = find(wanted, width, is_named_alike);
    if (found == ABSENT) found = find(wanted, width, fits);
    heading other = *wanted;
    other.endings = wanted->foreign;
    if (found == ABSENT && other.endings && find(&other, width, fits) != ABSENT)
        REFUSE("the header has '", wanted->name, "' in another unit. `edgethermo run` converts it.");
    if (found == ABSENT && !wanted->optional)
        REFUSE("the header has no column '", wanted->name, "'. --help lists the columns.");
    if (found == ABSENT && *wanted->missed) NOTE(wanted->missed);
    return found;
}

static long time_column(size_t width) {
    heading wanted = {.endings = ""};
    for (size_t i = 0; i < COUNT(time_names); i++) {
        wanted.name = time_names[i];
        if (find(&wanted, width, is_named_alike) != ABSENT) return column(&wanted, width);
    }
    wanted.name = "time";
    return column(&wanted, width);
}

/* What follows `start` in `text`, whatever its case, or NULL if `text` starts otherwise. */
static const char *after(const char *start, const char *text) {
    for (; *start; start++, text++)
        if (lower(*text) != *start) return NULL;
    return text;
}

static int is_in_word(char character) {
    return is_digit(character) || character == '_' || (lower(character) >= 'a' && lower(character) <= 'z');
}

/* Whether a cell is what loggers and historians write in place of a reading. */
static int means_missing(const char *cell) {
    static const char *const words[] = {
        "nan", "+nan", "-nan", "inf", "+inf", "-inf", "infinity", "+infinity", "-infinity",
        "na", "na.", "n/a", "n/a.", "n.a", "n.a.", "nd", "nd.", "n/d", "n/d.", "n.d", "n.d.",
        "nat", "<na>", "\\n", "null", "none", "nil", "missing", "no data",
        "scan off", "pt created", "not connected",
        "over", "overrange", "over range", "overflow", "over flow", "overload", "over load",
        "under", "underrange", "under range", "underflow", "under flow", "underload", "under load",
    };
    static const char *const first_words[] = {
        "err", "error", "invalid", "offline", "open", "fail", "failed", "fault", "shutdown",
        "unavailable", "unknown", "comm", "i/o",
    };
    static const char *const fillers[] = {"-", "–", "—", "?", "*", ".", "#", "/", "_", " "};
    const char *rest;
    if (after("#", cell) || after("bad", cell)) return 1;
    for (size_t i = 0; i < COUNT(words); i++)
        if ((rest = after(words[i], cell)) && !*rest) return 1;
    for (size_t i = 0; i < COUNT(first_words); i++)
        if ((rest = after(first_words[i], cell)) && !is_in_word(*rest)) return 1;
    for (size_t i = 0; i < COUNT(fillers);)
        if ((rest = after(fillers[i++], cell))) cell = rest, i = 0;
    return !*cell;
}

static float reading(char *cell, const char *name) {
    float value;
    cell = strip(cell);
    if (parse_number(cell, &value)) return value;
    if (means_missing(cell)) return MISSING;
    REFUSE("'", cell, "' in '", name, "' is not a number. Leave a missing one empty.");
}

static double read_time(char *cell, double last) {
    stamp given;
    cell = strip(cell);
    if (!parse_stamp(cell, &given))
        REFUSE("'", cell, "' is not a time. Use ISO 8601, as in 2024-05-31T14:00:00.");
    if (given.has_offset && !HAS_ZONE)
        REFUSE(cell, " has a time zone, but the model was trained on local wall-clock time. ",
               "Give local times without a zone.");
    double time = given.has_offset ? given.wall - given.offset : time_of_wall(given.wall, last);
    if (time != time) REFUSE(cell, " does not exist in the model's time zone. Give times with an offset.");
    if (time < FIRST_TIME || time > LAST_TIME) REFUSE(cell, " is outside the years " YEARS ".");
    return time;
}

static void step(double tick, float *inputs) {
    inputs[0] = HAS_TIME ? clock_input(time_of(tick)) : 0;
    model_step(&state, settings, inputs, outputs);
}

static void put_row(double tick) {
    char text[40];
    if (HAS_TIME) put_span(text, format_stamp(text, time_of(tick)));
    for (size_t i = 0; i < MODEL_OUTPUTS; i++) {
        if (i || HAS_TIME) put(",");
        float value = outputs[i];
        if (!output_words[i].count) put_span(text, format_number(text, value));
        else if (value >= 0 && value < output_words[i].count) put(output_words[i].cells[(int)value]);
    }
    put("\n");
}

/* Steps the ticks from `first` to just before `end`, none of which has a sample. */
static void miss(double first, double end) {
    float inputs[MODEL_INPUTS];
    int shown = end - first <= MAX_MISSED_ROWS;
    if (!shown) NOTE("too many ticks were missed to give each a row.");
    if (!shown && first < end - MEMORY_TICKS) first = end - MEMORY_TICKS;
    for (size_t i = 0; i < MODEL_INPUTS; i++) inputs[i] = MISSING;
    for (double tick = first; tick < end; tick++) {
        step(tick, inputs);
        if (shown) put_row(tick);
    }
}

static void pipe_csv(void) {
    long columns[CHANNELS + 1];
    size_t width = read_record(cells);
    if (!width) REFUSE("Standard input is empty. Give CSV text that starts with a header.");
    long stamps = HAS_TIME ? time_column(width) : ABSENT;
    for (int i = 0; i < CHANNELS; i++) columns[i] = column(&channels[i], width);

    int started = 0, skipping = 0;
    double last = -__builtin_inf(), latest = last;
    for (size_t count; (count = read_record(cells)); started = 1) {
        float inputs[MODEL_INPUTS];
        if (count != width) REFUSE("it has ", count < width ? "fewer" : "more", " cells than the header.");
        for (int i = 0; i < CHANNELS; i++)
            inputs[1 + i] = columns[i] == ABSENT ? MISSING : reading(cells[columns[i]], channels[i].name);
        double time = HAS_TIME ? read_time(cells[stamps], time_of(last)) : 0;
        double tick = HAS_TIME ? tick_of(time) : 0;
        if (HAS_TIME && tick <= last) {
            /* A wall clock goes through one hour twice. */
            if (HAS_ZONE || latest - time > CLOCK_CHANGE_S || (time > latest && !skipping))
                REFUSE("the time ", cells[stamps], " is not after the last tick. ",
                       "Give one sample per period, in time order.");
            if (!skipping)
                NOTE("the time goes back, as when daylight saving ends. ",
                     "Rows are skipped until it passes the last tick.");
            skipping = 1;
            continue;
        }
        latest = time, skipping = 0;
        if (!started) put(HEADER);
        else if (HAS_TIME) miss(last + 1, tick);
        step(tick, inputs);
        put_row(last = tick);
    }
    if (!started) put(HEADER);
}

static void pipe_floats(void) {
    float inputs[MODEL_INPUTS];
    for (size_t size; (size = read_all(inputs, sizeof inputs));) {
        if (size < sizeof inputs) REFUSE("Standard input ends in the middle of a row.");
        model_step(&state, settings, inputs, outputs);
        put_span((char *)outputs, (char *)outputs + sizeof outputs);
        flush();
    }
}

static void set(char *assignment) {
    size_t at = assignment ? length(assignment) : 0;
    while (at && assignment[at] != '=') at--;
    if (!at) REFUSE("--set takes NAME=VALUE.");
    assignment[at] = 0;
    for (int i = 0; i < MODEL_SETTINGS; i++) {
        if (!same(assignment, defaults[i].name)) continue;
        if (parse_number(assignment + at + 1, &settings[i]) && settings[i] == settings[i]) return;
        REFUSE("The setting '", assignment, "' must be a number.");
    }
    REFUSE("There is no setting '", assignment, "'. --help lists the settings.");
}

static int run(char **arguments) {
    void (*work)(void) = pipe_csv;
    for (int i = 0; i < MODEL_SETTINGS; i++) settings[i] = defaults[i].value;
    for (; *arguments; arguments++) {
        if (same(*arguments, "--set")) {
            set(*++arguments);
        } else if (same(*arguments, "--raw")) {
            work = pipe_floats;
        } else if (same(*arguments, "--self-test")) {
            int failed = model_selftest(&state) != 0;
            put(failed ? "self-test FAILED\n" : "self-test passed\n");
            return flush(), failed;
        } else if (same(*arguments, "--help") || same(*arguments, "-h")) {
            put(HELP);
            return flush(), 0;
        } else {
            REFUSE("There is no option '", *arguments, "'. Samples come on standard input; see --help.");
        }
    }
    model_reset(&state);
    work();
    return flush(), 0;
}
