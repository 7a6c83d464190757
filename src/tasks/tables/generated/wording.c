/* In a template, (x|y|) is a random choice and <x/y> follows Slots.upwards. $a is a slot, $A its plural, and $W is
 * "which $a", "what $a" or "who". Cells and names are put in as they are, and never read as a template. */
#include "tasks/tables/generated/wording.h"

#include "base/words.h"

#define IS "(is|is|was)"
#define HAS "(has|has|had)"
#define HAVE "(have|had)"
#define TELL "(what " IS "|what " IS "|what " IS "|what's|name|give (me |)|tell me|show (me |)|find)"
#define HOW_MANY "(how many|how many|how many|what " IS " the (total |)number of|(the |)number of|count the)"
#define LISTED "(| listed| in the table| on (the|this) (list|chart))"
#define WHERE "(where|when|if) (the |)$c " IS " $v"
#define WITH "(with (a |the |)$c (of |)$v|with $v as (the|their) $c|(for|in) (the |)$c $v|(for|in|from) $v|" WHERE ")"
#define MORE "(<more/less>|<more/fewer>|(a|the) <higher/lower>|(a|the) <(larger|greater|bigger)/smaller>)"
#define HIGHEST "(<highest/lowest>|<highest/lowest>|<(largest|greatest|biggest)/smallest>|<(maximum|top)/minimum>)"
#define MOST "(" HIGHEST "|<most/(least|fewest)>|<most/least>|(" HIGHEST "|<most/least>) (number|amount) of)"
#define TOTAL "(total|total|combined|sum of (the |all |)|total (number|amount) of)"
#define AVERAGE "(average|average|mean|average (number|amount) of)"
#define ROWS "($A|$A|$A|rows|(entries|items|records))"

static const char *const TEMPLATES[WORDINGS] = {
    [ASK_OF_SUBJECT] = "(" TELL " the $a (of|for) $v|" TELL " the $a (of|for) (the |)$c $v|" TELL " $v's $a"
                       "|(what|which) $a (does|did) $v have|(what|which) $a " IS " (listed for |)$v"
                       "|$v " HAS " (what|which) $a|for $v, what " IS " the $a|$a (of|for) $v|$v $a)",
    [ASK_AMOUNT_OF_SUBJECT] =
        "(how (many|many|much) $a (does|did) $v (have|get)|how many $a (are|were) there (in|for) $v"
        "|" TELL " the (number|amount) of $a (of|for|in) $v|$v " HAS " how many $a|how (much|high) " IS
        " (the $a of $v|$v's $a))",
    [ASK_WHERE_EQUAL] =
        "($W " HAS " (a|the) $c (of |)$v|$W " HAS " $v as (its|their|the) $c|$W " IS " (in|from|with) $v"
        "|" TELL " the $a " WITH "|" TELL " the $a whose $c " IS " $v|" WHERE ", what " IS " the $a"
        "|$v " IS " the $c (of|for) (which|what) $a|(which|what) $A " HAVE " (the |)$c $v"
        "|(list|name|what are) (all |)the $A " WITH ")",
    [ASK_WHERE_AMOUNT] = "($W (" HAS "|got) (exactly |only |a total of |||)$v $c|" TELL " the $a with $v $c)",
    [ASK_WHERE_BOTH] = "($W " HAS " (the |)$c $v and (the |)$d $w|" TELL " the $a " WHERE " and (the |)$d " IS " $w"
                       "|" TELL " the $a (of|for) $v (in|with|for) $w|$W with $c $v " HAS " a $d of $w)",
    [ASK_OTHER_THAN] = "((other than|besides|apart from) $w, $W (also |)" HAS " (the |)$c $v"
                       "|(which|what) other $a " HAS " $v as (its|the) $c (besides|other than) $w)",
    [ASK_SAME_AS] = "($W (" HAS "|shares) the same $c as $w|" TELL " the (other |)$a with the same $c as $w)",
    [ASK_WHICH_OF_TWO] = "(($W|which) " HAS " " MORE " $n(,|:|) $v or $w|(does|did) $v or $w have " MORE " $n"
                         "|(between|of) $v and $w, ($W|which) " HAS " " MORE " $n"
                         "|whose $n " IS " <higher/lower>, $v or $w)",
    [ASK_EARLIER_OF_TWO] = "(($W|which) (came|was) <(later|last)/(earlier|first)>(,|) $v or $w"
                           "|($W|which) " HAS " the <(later|more recent)/earlier> $n, $v or $w)",
    [ASK_BEYOND] = "($W " HAS " $t|(which|what) $A " HAVE " $t|(list|name|what are) (all |)the $A (with|that have) $t)",
    [ASK_BEYOND_SUBJECT] = "($W " HAS " " MORE " $n than $v|(which|what) $A " HAVE " " MORE " $n than $v)",
    [ASK_MOST] = "($W " HAS " the " MOST " $n|$W (" HAS "|got) the " MOST " $n" LISTED "|" TELL " the $a with the " MOST
                 " $n|the " MOST " $n belongs to which $a"
                 "|$W (is|ranks) <highest/lowest> (in|by) $n)",
    [ASK_MOST_WHERE] =
        "($W " WITH " " HAS " the " MOST " $n|(of|among) the $A " WITH ", which " HAS " the " MOST " $n)",
    [ASK_LARGEST_VALUE] = "(" TELL " the " MOST " $n" LISTED "|how <high/low> " IS " the " HIGHEST " $n)",
    [ASK_LATEST] = "($W " HAS " the <(latest|most recent)/earliest> $n"
                   "|" TELL " the $a with the <(latest|most recent|newest)/earliest> $n)",
    [ASK_MOST_IN_TOTAL] = "($W " HAS " the (" HIGHEST " (total|combined) $n|<most/least> $n (in total|overall))"
                          "|" TELL " the $a with the " HIGHEST " total $n)",
    [ASK_MOST_COMMON] =
        "($W (appears|" IS " listed) (the |)<most/least>(| often)|" TELL " the <most/least> (common|frequent) $a"
        "|$W " HAS " the (<most/fewest>|" HIGHEST " number of) (rows|entries|records))",
    [ASK_FIRST_ROW] = "(" TELL " the <last/first> $a" LISTED "|$W " IS " (listed |)<last/first>"
                      "|$W " IS " at the <bottom/top> of the (table|list|chart)|$W comes <last/first>)",
    [ASK_NEXT_ROW] = "($W (" IS " listed|comes|came|" IS ") (right |directly |||)<(after|below)/(before|above)> $v"
                     "|" TELL " the <next/previous> $a (listed |)<after/before> $v"
                     "|" TELL " the $a (listed |)<after/(before|previous to)> $v|$W <follows/precedes> $v)",
    [ASK_COUNT_ALL] = "(how many " ROWS " (are|were) (there|listed)(| in total| in all)"
                      "|" TELL " the (total |)number of " ROWS LISTED "|how many " ROWS
                      " (are in the table|do we have)|count (all |)the " ROWS ")",
    [ASK_COUNT_WHERE] = "(how many " ROWS " " HAVE " ((a |the |)$c (of |)$v|$v as (the|their) $c)"
                        "|" HOW_MANY " " ROWS " " WITH "|how many " ROWS
                        " ((are|were) (there |)(in |from |for |)|(belong to|come from) )$v|how many $v " ROWS
                        "(| are there| do we have)"
                        "|how (many times|often) (" IS " $v (the $c|listed)|does $v appear(| as the $c)))",
    [ASK_COUNT_BEYOND] = "(how many " ROWS " " HAVE " $t|" HOW_MANY " " ROWS " (with|that have|that had) $t"
                         "|how many times (was|is) there $t)",
    [ASK_COUNT_UNEQUAL] = "(how many " ROWS " ((do not|don't) have (the |)$c $v|have a $c other than $v)"
                          "|" HOW_MANY " " ROWS " whose $c is not $v)",
    [ASK_COUNT_WHERE_BEYOND] = "(how many " ROWS " " WITH " " HAVE " $t|" HOW_MANY " " ROWS " with $t " WITH ")",
    [ASK_SUM_BEYOND] = "((" TELL " the |)" TOTAL " $n|(add up|sum) the $n) (of|for) (the |)" ROWS " with $t",
    [ASK_SUM_ALL] =
        "((" TELL " the |" TELL " the |)" TOTAL " $n(| of all $A| overall)|how (many|much) $n (are|were) there "
        "(in total|altogether|in all)|(add up|sum) (all |)the $n)",
    [ASK_SUM_WHERE] = "((" TELL " the |" TELL " the |)" TOTAL " $n (of the $A |)" WITH "|(add up|sum) the $n " WITH
                      "|how (many|much) $n (in total|altogether) " WITH
                      "|how (many|much) (total |)$n (does|did) $v (have|get)(| in total| in all))",
    [ASK_SUM_OF_TWO] = "(" TELL " the " TOTAL " $n (of|for) $v and $w"
                       "|how (many|much) $n (do|did) $v and $w have (combined|together|in total))",
    [ASK_AVERAGE_ALL] =
        "((" TELL " the |" TELL " the |)" AVERAGE " $n(| of all $A| overall)|on average, what " IS " the $n)",
    [ASK_AVERAGE_WHERE] = "((" TELL " the |" TELL " the |)" AVERAGE " $n (of the $A |)" WITH
                          "|how (much|many) $n (does|did) $v (have|get) on average"
                          "|on average, what " IS " the $n " WITH ")",
    [SAY_ABOVE] = "((<more/less> than|<more/fewer> than|<over/under>) $v $n"
                  "|(a |)$n (<above/below>|<over/under>|<(greater|higher)/(less|lower)> than|of <more/less> than) $v)",
    [SAY_AT_LEAST] = "(at <least/most> $v $n|$v or <more/(fewer|less)> $n|no <less/more> than $v $n"
                     "|(a |)$n of (at <least/most> $v|$v or <(more|higher)/(less|lower)>))",
    [SAY_AFTER] = "(a |)$n (<after/before>|<after/(before|prior to)>|<later/earlier> than) $v",
    [SAY_BETWEEN] = "((a |)$n (between $v and|from $v to) $w|between $v and $w $n)",
};

/* The end of the alternative that starts at `at`. */
static const char *alternative_end(const char *at)
{
    for (int depth = 0; *at && (depth > 0 || !strchr("|/)>", *at)); at++)
        depth += (*at == '(' || *at == '<') - (*at == ')' || *at == '>');
    return at;
}

static void append_plural(Buffer *text, const char *name)
{
    int length = (int)strlen(name);
    char last = name[length - 1];
    if (last == 's' || last < 'a' || last > 'z')
        buffer_printf(text, "%s", name);
    else if (last == 'y' && length > 1 && !strchr("aeou", name[length - 2]))
        buffer_printf(text, "%.*sies", length - 1, name);
    else
        buffer_printf(text, "%s%s", name, last == 'x' || ends_with(name, "ch") || ends_with(name, "sh") ? "es" : "s");
}

static void append_which(Buffer *text, const char *name, Random *random)
{
    const char *space = strrchr(name, ' '), *noun = space ? space + 1 : name;
    bool is_person = word_is_among(noun, strlen(noun),
                                   "name player athlete driver rider winner opponent artist author director coach "
                                   "manager candidate employee customer owner person student member");
    if (is_person && random_below(random, 2))
        buffer_printf(text, "who");
    else
        buffer_printf(text, "%s %s", random_below(random, 3) ? "which" : "what", name);
}

static void append_slot(Buffer *text, char letter, const Slots *slots, Random *random)
{
    static const char letters[] = "acvdwnt";
    const char *values[] = {slots->a, slots->c, slots->v, slots->d, slots->w, slots->n, slots->t};
    if (letter == 'A')
        append_plural(text, slots->a);
    else if (letter == 'W')
        append_which(text, slots->a, random);
    else
        buffer_printf(text, "%s", values[strchr(letters, letter) - letters]);
}

/* Expands the alternative that starts at `at`. */
static void expand(Buffer *text, const char *at, const Slots *slots, Random *random)
{
    for (const char *end = alternative_end(at); at < end; at++) {
        if (*at == '$') {
            append_slot(text, *++at, slots, random);
        } else if (*at == '(' || *at == '<') {
            bool follows_direction = *at == '<';
            const char *chosen = at + 1;
            for (uint64_t seen = 1; *at != ')' && *at != '>'; at = alternative_end(at + 1), seen++)
                if (follows_direction ? !slots->upwards : random_below(random, seen) == 0)
                    chosen = at + 1;
            expand(text, chosen, slots, random);
        } else {
            buffer_append(text, at, *at != ' ' || (text->count > 0 && text->items[text->count - 1] != ' '));
        }
    }
}

char *wording_draw(Wording wording, const Slots *slots, Random *random)
{
    Buffer text = {0};
    expand(&text, TEMPLATES[wording], slots, random);
    if (wording < SAY_ABOVE && random_below(random, 8) > 0) /* people sometimes leave it out */
        buffer_printf(&text, "?");
    return text.items;
}
