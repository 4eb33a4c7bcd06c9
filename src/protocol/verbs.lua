
-- The general form of each call. A verb changes a loaded lock and marks it `changed`, and `freed`
-- if a waiter may now fit; each lock is saved once, at the end. `reply.rs` reads the replies.

local MAX_HOLDERS, MAX_WAITERS = 1000, 32
-- A place in the queue lasts this long, and a retry rewrites it only when it is getting old.
local PLACE_MS, PLACE_OLD_MS = 400, 250

local verbs = {}

local function next_token()
  local token = math.max(micros, (call('GET', KEYS[#KEYS]) or 0) + 1)
  call('SET', KEYS[#KEYS], format('%d', token))
  return token
end

local function leave_queue(lock, place)
  if not place then return end
  table.remove(lock.waiters, place)
  lock.changed, lock.vital, lock.freed = true, true, true
end

-- Always writes, because WAIT covers only the writes of its own connection.
local function prolong(lock, at, id, span, state, claim)
  local old = lock.holders[at]
  local token = stamp_of(old)
  local deadline = math.max(deadlines[old], now + span)
  lock.holders[at] = new_entry(state or 'hold', id, deadline, token, claim or claim_of(old))
  lock.changed, lock.vital = true, true
  return token
end

local function is_revoked(lock, at)
  return byte(lock.holders[at], 2) == REVOKED
end

-- Options: "queue" keeps a place if refused, "once" heeds a done mark, "stale=<ms>" takes over
-- what a SETNX-then-EXPIRE lock left behind that long ago, and 16 digits at the end are the ticket
-- of an earlier refusal.
function verbs.lock(lock, id, span, claim, options, key)
  if lock.foreign then
    local value, time_left = lock.foreign, call('PTTL', key)
    local stale_age = time_left == -1 and string.match(options, 'stale=(%d+)')
    if not (stale_age and value ~= true and #value == 13 and find(value, '^%d+$')
      and now - value > stale_age + 0) then
      return { 'foreign', time_left }
    end
  end
  local holders, waiters = lock.holders, lock.waiters
  local mine = position(holders, id)
  if mine and not is_revoked(lock, mine) then return prolong(lock, mine, id, span) end

  local weight, capacity, permits = demand(claim)
  local place, first = position(waiters, id), holders[1] or waiters[1]
  local verdict = lock.done and find(options, 'once', 1, true) and 'done'
    or first and select(3, demand(claim_of(first))) ~= permits and 'mixed'
  if verdict then
    leave_queue(lock, place)
    return { verdict }
  end

  local ticket = place and stamp_of(waiters[place]) or tonumber(sub(options, -16))
  local ahead = place and place - 1 or #waiters
  if ticket then
    while ahead > 0 and stamp_of(waiters[ahead]) > ticket do ahead = ahead - 1 end
  else
    ticket = math.max(micros, ahead > 0 and stamp_of(waiters[ahead]) or 0)
  end

  -- Those ahead count as if they held it, limits included, so that nobody overtakes a waiter
  -- that it would delay.
  local load = held(lock) + weight
  for i = 1, ahead do
    if load > capacity then break end
    local their_weight, their_capacity = demand(claim_of(waiters[i]))
    load, capacity = load + their_weight, math.min(capacity, their_capacity)
  end
  local fits = load <= capacity and not mine
  if fits and #holders + ahead < MAX_HOLDERS then
    local token = next_token()
    if place then table.remove(waiters, place) end
    holders[#holders + 1] = new_entry('hold', id, now + span, token, claim)
    lock.held, lock.changed, lock.foreign = lock.held + weight, true, nil
    return token
  end

  -- Only the earliest tickets are stored. A later one is shown again on each retry.
  if not find(options, 'queue', 1, true) then
    leave_queue(lock, place)
  elseif ahead < MAX_WAITERS and (not place or deadlines[waiters[place]] - now < PLACE_OLD_MS) then
    local entry = new_entry('wait', id, now + PLACE_MS, ticket, claim)
    if place then waiters[place] = entry else table.insert(waiters, ahead + 1, entry) end
    waiters[MAX_WAITERS + 1], lock.changed = nil, true
  end
  return { fits and 'full' or 'busy', micros, holders[1] or '', ticket, ahead,
    deadlines[ahead > 0 and waiters[1] or holders[1]] - now }
end

-- The same, for a name that is known to be taken: it skips the attempt in common.lua.
verbs.retry = verbs.lock

-- Removes a holder or a waiter. 2 means that another client is next in line.
function verbs.free(lock, id)
  local at = position(lock.holders, id)
  if not at then
    leave_queue(lock, position(lock.waiters, id))
    return 0
  end
  local line = table.remove(lock.holders, at)
  lock.held = lock.held and lock.held - demand(claim_of(line))
  lock.changed, lock.vital, lock.freed = true, true, true
  local next_up = lock.waiters[1]
  return next_up and sub(next_up, 7, 22) ~= sub(id, 1, 16) and 2 or 1
end

-- Frees the lock and marks the work as done for `span`, in one write.
function verbs.finish(lock, id, span, claim)
  if position({ lock.done }, id) then return 1 end
  if not position(lock.holders, id) then return 0 end
  lock.done = new_entry('done', id, now + span, micros, claim)
  return verbs.free(lock, id)
end

-- Renews a hold, revokes it, or with a claim changes its mode.
local function amend(lock, id, span, claim, state)
  local at = position(lock.holders, id)
  if not at then return 0 end
  if is_revoked(lock, at) then return { 'revoked' } end
  prolong(lock, at, id, span, state, claim)
  if claim then lock.held, lock.freed = nil, true end
  return 1
end

function verbs.renew(lock, id, span) return amend(lock, id, span) end
function verbs.revoke(lock, id) return amend(lock, id, 0, nil, 'revoked') end
function verbs.downgrade(lock, id, _, claim) return amend(lock, id, 0, claim) end

-- Gives the hold of the id `from` to `id`, with a new token. A copy leaves `from` holding too.
function verbs.move(lock, id, span, claim, from, _, copy)
  local holders = lock.holders
  local mine = position(holders, id)
  local at = mine or position(holders, from)
  if not at then return 0 end
  local mode = sub(claim, 1, find(claim, ' ', 1, true))
  if not mine and sub(claim_of(holders[at]), 1, #mode) ~= mode then return 0 end
  if is_revoked(lock, at) then return { 'revoked' } end
  if mine then return prolong(lock, at, id, span) end
  local token, deadline = next_token(), math.max(deadlines[holders[at]], now + span)
  holders[copy and #holders + 1 or at] = new_entry('hold', id, deadline, token, claim)
  lock.held, lock.changed = nil, true
  return token
end

function verbs.copy(lock, id, span, claim, from)
  return verbs.move(lock, id, span, claim, from, nil, true)
end

function verbs.inspect(lock, _, _, _, _, key)
  if lock.foreign then return { 'foreign', call('PTTL', key) } end
  return { 'entries', micros, serialize(lock) }
end
