/* Stamps, times and ticks, by the same rules and arithmetic as the Python runtime's clock.
 *
 * A time is seconds after 1970: in UTC when the model has a zone, and on the local wall clock when it has
 * none. Times and ticks are doubles, because 32-bit Arm needs a library for 64-bit division.
 */
#include "decimal.h"
#include "tables.h"

enum { DAY_S = 86400, WEEK_S = 7 * DAY_S, MONDAY_TO_EPOCH_S = 3 * DAY_S };

typedef struct {
    double wall;
    int has_offset, offset;
} stamp;

static double round_even(double value) { return (value + 0x1.8p52) - 0x1.8p52; }
static double round_down(double value) { return round_even(value) - (round_even(value) > value); }

static int days_in(int year, int month) {
    int leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    return month == 2 ? 28 + leap : 30 + (month + month / 8) % 2;
}

/* The days from 1970 to a year's first. */
static int days_before(int year) {
    year--;
    return year * 365 + year / 4 - year / 100 + year / 400 - 719162;
}

/* The zone's offset from UTC at a time. */
static int offset_at(double time) {
    size_t low = 0, high = sizeof offsets / sizeof *offsets;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        if (offsets[middle].from <= time) low = middle;
        else high = middle;
    }
    return offsets[low].seconds;
}

static int skip(const char **text, char mark) { return **text == mark ? ++*text, 1 : 0; }

/* Reads exactly `digits` digits, and returns whether they make a number up to `most`. */
static int field(const char **text, int digits, int most, int *value) {
    for (*value = 0; digits--; ++*text) {
        if (!is_digit(**text)) return 0;
        *value = *value * 10 + (**text - '0');
    }
    return *value <= most;
}

/* Whether another field follows, after a separator that the compact form leaves out. */
static int more(const char **text, char separator) { return skip(text, separator) || is_digit(**text); }

/* Returns whether `text` is an ISO 8601 date, which a time of day and an offset may follow. */
static int parse_stamp(const char *text, stamp *parsed) {
    int year, month, day, hour = 0, minute = 0, second = 0, microsecond = 0;
    if (!(field(&text, 4, 9999, &year) && more(&text, '-') && field(&text, 2, 12, &month) &&
          more(&text, '-') && field(&text, 2, days_in(year, month), &day) && year && month && day))
        return 0;

    *parsed = (stamp){0};
    if (skip(&text, 'T') || skip(&text, 't') || skip(&text, ' ')) {
        if (!field(&text, 2, 23, &hour)) return 0;
        int has_minute = more(&text, ':');
        if (has_minute && !field(&text, 2, 59, &minute)) return 0;
        if (has_minute && more(&text, ':')) {
            if (!field(&text, 2, 59, &second)) return 0;
            if (skip(&text, '.') || skip(&text, ',')) {
                if (!is_digit(*text)) return 0;
                for (int place = 100000; is_digit(*text); place /= 10) microsecond += (*text++ - '0') * place;
            }
        }
        int sign = skip(&text, '+') ? 1 : -skip(&text, '-'), hours = 0, minutes = 0;
        if (sign && !field(&text, 2, 23, &hours)) return 0;
        if (sign && more(&text, ':') && !field(&text, 2, 59, &minutes)) return 0;
        parsed->has_offset = sign || skip(&text, 'Z') || skip(&text, 'z');
        parsed->offset = sign * (hours * 3600 + minutes * 60);
    }

    int days = days_before(year) + day - 1;
    while (--month) days += days_in(year, month);
    parsed->wall = (double)days * DAY_S + (hour * 3600 + minute * 60 + second) + microsecond / 1e6;
    return !*text;
}

/* The time at which the zone's clocks show `wall`, or NaN if they skip it.
 * In the hour that daylight saving repeats, it is the first pass that comes later than `after`. */
static double time_of_wall(double wall, double after) {
    int earlier = offset_at(wall - DAY_S), later = offset_at(wall + DAY_S);
    int first = offset_at(wall - earlier) == earlier, second = offset_at(wall - later) == later;
    if (first && (wall - earlier > after || !second)) return wall - earlier;
    return second ? wall - later : MISSING;
}

/* The first tick at or after a time. */
static double tick_of(double time) { return -round_down(-(time - PHASE_S - SLACK_S) / PERIOD_S); }

static double time_of(double tick) { return PHASE_S + tick * PERIOD_S; }

/* A program's clock input: the wall-clock time in seconds since Monday 00:00. */
static float clock_input(double time) {
    double wall = time + offset_at(time) + MONDAY_TO_EPOCH_S;
    return (float)(wall - WEEK_S * round_down(wall / WEEK_S));
}

static char *format_field(char *text, char before, int value, int digits) {
    if (before) *text++ = before;
    for (int i = digits; i--; value /= 10) text[i] = (char)('0' + value % 10);
    return text + digits;
}

/* Writes at most 35 characters, and returns their end. */
static char *format_stamp(char *text, double time) {
    double whole = round_down(time);
    int microsecond = (int)round_even((time - whole) * 1e6);
    if (microsecond == 1000000) whole++, microsecond = 0;

    int offset = offset_at(whole), days = (int)round_down((whole + offset) / DAY_S);
    int second = (int)(whole + offset - (double)days * DAY_S), year = (days + 719162) / 366 + 1, month = 1;
    while (days_before(year + 1) <= days) year++;
    for (days -= days_before(year); days >= days_in(year, month); month++) days -= days_in(year, month);

    text = format_field(text, 0, year, 4);
    text = format_field(text, '-', month, 2);
    text = format_field(text, '-', days + 1, 2);
    text = format_field(text, 'T', second / 3600, 2);
    text = format_field(text, ':', second / 60 % 60, 2);
    text = format_field(text, ':', second % 60, 2);
    if (FRACTION_DIGITS) text = format_field(text, '.', microsecond, 6) - (6 - FRACTION_DIGITS);
    if (HAS_ZONE) {
        int size = offset < 0 ? -offset : offset;
        text = format_field(text, offset < 0 ? '-' : '+', size / 3600, 2);
        text = format_field(text, ':', size / 60 % 60, 2);
        if (size % 60) text = format_field(text, ':', size % 60, 2);
    }
    return text;
}
