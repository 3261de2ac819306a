/* The records of CONV and DELTA_RULE, which lie along the grid's third axis, and their states. */

RECORD(state_run)
{
    uint row, rows;
    bool is_fresh; /* it starts from zeros, and `from` is then as `to` */
    uint from_bank, from_at, to_bank, to_at;
};

FUNCTION state_run find_state_run(ENV)
{
    uint record = record_at(env, GROUP_Z, TD_STATE_WORDS);
    uint from = table[record + TD_STATE_FROM], to = table[record + TD_STATE_TO];
    state_run run;
    run.row = table[record + TD_STATE_ROW];
    run.rows = table[record + TD_STATE_COUNT];
    run.is_fresh = from == TD_NONE;
    if (run.is_fresh)
        from = to;
    run.from_bank = from / args.states_per_bank;
    run.from_at = from % args.states_per_bank * args.state_floats + args.state_first;
    run.to_bank = to / args.states_per_bank;
    run.to_at = to % args.states_per_bank * args.state_floats + args.state_first;
    return run;
}
