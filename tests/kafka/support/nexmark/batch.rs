//! Each query as a plain computation over all events at once.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Display;

use nexmark::event::{Auction, Bid};

use super::events::{self, LABELS};
use super::{Emit, Events};

const WINDOW_MS: u64 = 10_000;
const HOP_MS: u64 = 2000;

pub fn pass_through(events: &Events, emit: Emit<'_>) {
    events.bids.iter().for_each(|bid| emit(bid.auction.to_string(), short_bid(bid, bid.price)));
}

pub fn prices_in_euros(events: &Events, emit: Emit<'_>) {
    events.bids.iter().for_each(|bid| emit(bid.auction.to_string(), short_bid(bid, euros(bid.price))));
}

pub fn selection(events: &Events, emit: Emit<'_>) {
    for Bid { auction, price, .. } in events.bids.iter().filter(|bid| bid.auction % 123 == 0) {
        emit(auction.to_string(), format!(r#"{{"auction":{auction},"price":{price}}}"#));
    }
}

pub fn local_items(events: &Events, emit: Emit<'_>) {
    let locals = events.persons.iter().filter(|person| ["or", "id", "ca"].contains(&person.state.as_str()));
    let locals: HashMap<_, _> = locals.map(|it| (it.id, (&it.name, &it.city, &it.state))).collect();
    for Auction { id, seller, .. } in events.auctions.iter().filter(|auction| auction.category == 10) {
        if let Some((name, city, state)) = locals.get(seller) {
            emit(
                seller.to_string(),
                format!(r#"{{"name":"{name}","city":"{city}","state":"{state}","auction":{id}}}"#),
            );
        }
    }
}

pub fn category_averages(events: &Events, emit: Emit<'_>) {
    let mut categories = HashMap::<_, (usize, usize)>::new();
    for (Auction { category, .. }, bid) in sales(events) {
        let (count, total) = categories.entry(category).or_default();
        (*count, *total) = (*count + 1, *total + bid.price);
        emit(
            format!(r#"{{"category":{category}}}"#),
            format!(r#"{{"auctions":{count},"average":{}}}"#, *total / *count),
        );
    }
}

pub fn hot_items(events: &Events, emit: Emit<'_>) {
    let mut windows = BTreeMap::<u64, HashMap<usize, u32>>::new();
    for bid in closed_bids(events) {
        for hop in 1..=WINDOW_MS / HOP_MS {
            *windows.entry((bid.date_time / HOP_MS + hop) * HOP_MS).or_default().entry(bid.auction).or_default() += 1;
        }
    }
    for (end, counts) in windows {
        let most = counts.values().max().unwrap();
        for (auction, _) in counts.iter().filter(|(_, bids)| *bids == most) {
            emit(end.to_string(), format!(r#"{{"bids":{most},"auction":{auction},"windowEnd":{end}}}"#));
        }
    }
}

pub fn seller_averages(events: &Events, emit: Emit<'_>) {
    let (mut sales, mut sellers) = (sales(events), HashMap::<_, Vec<usize>>::new());
    // Of auctions that close in the same millisecond, the cheaper counts as the later.
    sales.sort_by_key(|(auction, bid)| (auction.expires, Reverse(bid.price)));
    for (auction, bid) in sales {
        let prices = sellers.entry(auction.seller).or_default();
        prices.push(bid.price);
        let last = &prices[prices.len().saturating_sub(10)..];
        emit(auction.seller.to_string(), format!(r#"{{"average":{}}}"#, last.iter().sum::<usize>() / last.len()));
    }
}

pub fn highest_bids(events: &Events, emit: Emit<'_>) {
    for bids in closed_bids(events).chunk_by(|a, b| a.date_time / WINDOW_MS == b.date_time / WINDOW_MS) {
        let (end, most) = ((bids[0].date_time / WINDOW_MS + 1) * WINDOW_MS, bids.iter().map(|bid| bid.price).max());
        for bid in bids.iter().filter(|bid| Some(bid.price) == most) {
            emit(end.to_string(), short_bid(bid, bid.price));
        }
    }
}

pub fn new_sellers(events: &Events, emit: Emit<'_>) {
    let start = |time| time / WINDOW_MS * WINDOW_MS;
    let sellers: HashSet<_> = events.auctions.iter().map(|it| (it.seller, start(it.date_time))).collect();
    for person in events.persons.iter().filter(|person| person.date_time < events.open_from_ms) {
        let (name, start) = (&person.name, start(person.date_time));
        if sellers.contains(&(person.id, start)) {
            emit(person.id.to_string(), format!(r#"{{"name":"{name}","windowStart":{start}}}"#));
        }
    }
}

pub fn winning_bids(events: &Events, emit: Emit<'_>) {
    for (auction, Bid { bidder, price, date_time, extra, .. }) in sales(events) {
        let bid = format!(r#"{{"bidder":{bidder},"price":{price},"dateTime":{date_time},"extra":"{extra}"}}"#);
        emit(auction.id.to_string(), format!(r#"{{"auction":{},"bid":{bid}}}"#, events::auction(auction)));
    }
}

pub fn sessions(events: &Events, emit: Emit<'_>) {
    let mut bids = Vec::from_iter(closed_bids(events).iter().map(|bid| (bid.bidder, bid.date_time)));
    bids.sort_unstable();
    for session in bids.chunk_by(|a, b| a.0 == b.0 && b.1 - a.1 <= WINDOW_MS) {
        let (bids, (bidder, start), end) = (session.len(), session[0], session[session.len() - 1].1 + WINDOW_MS);
        emit(bidder.to_string(), format!(r#"{{"bids":{bids},"start":{start},"end":{end}}}"#));
    }
}

/// As if each bid had come in a window of its own.
pub fn bids_by_bidder(events: &Events, emit: Emit<'_>) {
    events.bids.iter().for_each(|bid| emit(bid.bidder.to_string(), r#"{"bids":1,"start":0,"end":10000}"#.to_owned()));
}

pub fn labelled_bids(events: &Events, emit: Emit<'_>) {
    for bid in &events.bids {
        let (start, time, label) = (start_of(bid, bid.price), bid.date_time, events::label(bid.auction % LABELS));
        emit(bid.auction.to_string(), format!(r#"{start},"dateTime":{time},"label":"{label}"}}"#));
    }
}

pub fn calculation(events: &Events, emit: Emit<'_>) {
    for bid in events.bids.iter().filter(|bid| (1_000_000_001..50_000_000_000).contains(&(bid.price * 908))) {
        let (start, Bid { date_time, extra, .. }) = (start_of(bid, euros(bid.price)), bid);
        let time_of_day = match date_time / 3_600_000 % 24 {
            8..=18 => "day",
            7 | 19 => "other",
            _ => "night",
        };
        let cs = extra.matches('c').count();
        let value =
            format!(r#"{start},"timeOfDay":"{time_of_day}","dateTime":{date_time},"extra":"{extra}","cs":{cs}}}"#);
        emit(bid.auction.to_string(), value);
    }
}

pub fn daily_statistics(events: &Events, emit: Emit<'_>) {
    let mut days = HashMap::<_, Statistics>::new();
    for bid in &events.bids {
        let key = format!(r#"{{"day":"{}"}}"#, utc(bid).date());
        let fields = days.entry(key.clone()).or_default().with(bid);
        emit(key, format!("{{{fields}}}"));
    }
}

pub fn channel_statistics(events: &Events, emit: Emit<'_>) {
    let mut channels = HashMap::<_, Statistics>::new();
    for bid in &events.bids {
        let time = utc(bid);
        let key = format!(r#"{{"channel":"{}","day":"{}"}}"#, bid.channel, time.date());
        let fields = channels.entry(key.clone()).or_default().with(bid);
        emit(key, format!(r#"{{"minute":"{:02}:{:02}",{fields}}}"#, time.hour(), time.minute()));
    }
}

pub fn auction_statistics(events: &Events, emit: Emit<'_>) {
    let mut auctions = HashMap::new();
    for bid in &events.bids {
        let key = format!(r#"{{"auction":{},"day":"{}"}}"#, bid.auction, utc(bid).date());
        let (counts, least, most, total) = auctions.entry(key.clone()).or_insert(([0; 3], usize::MAX, 0, 0));
        counts[band(bid)] += 1;
        (*least, *most, *total) = (bid.price.min(*least), bid.price.max(*most), *total + bid.price);
        let bids = counts.iter().sum();
        let (counts, average) = (banded("bids", "Bids", bids, *counts), *total / bids);
        emit(key, format!(r#"{{{counts},"least":{least},"most":{most},"total":{total},"average":{average}}}"#));
    }
}

/// Bids are in order, so each is its bidder's latest.
pub fn last_bids(events: &Events, emit: Emit<'_>) {
    for bid in &events.bids {
        emit(format!(r#"{{"auction":{},"bidder":{}}}"#, bid.auction, bid.bidder), events::bid(bid));
    }
}

pub fn top_ten(events: &Events, emit: Emit<'_>) {
    let mut auctions = HashMap::<_, Vec<&Bid>>::new();
    for bid in &events.bids {
        let best = auctions.entry(bid.auction).or_default();
        let place = best.partition_point(|other| other.price >= bid.price);
        best.insert(place, bid);
        best.truncate(10);
        for (rank, bid) in (1..).zip(best.iter()).skip(place) {
            let value = format!(r#"{},"rank":{rank}}}"#, events::bid(bid).trim_end_matches('}'));
            emit(format!(r#"{{"auction":{},"rank":{rank}}}"#, bid.auction), value);
        }
    }
}

pub fn bids_with_auctions(events: &Events, emit: Emit<'_>) {
    let auctions = events.auctions.iter().filter(|auction| auction.category == 10);
    let auctions: HashMap<_, _> = auctions.map(|auction| (auction.id, events::auction(auction))).collect();
    for bid in &events.bids {
        if let Some(auction) = auctions.get(&bid.auction) {
            emit(bid.auction.to_string(), format!(r#"{{"bid":{},"auction":{auction}}}"#, events::bid(bid)));
        }
    }
}

pub fn channel_ids(events: &Events, emit: Emit<'_>) {
    for bid @ Bid { channel, url, .. } in &events.bids {
        let known = ["Apple", "Google", "Facebook", "Baidu"].iter().position(|it| it.eq_ignore_ascii_case(channel));
        let in_url = || url.split('&').find_map(|part| part.strip_prefix("channel_id=")).map(str::to_owned);
        if let Some(id) = known.map(|id| id.to_string()).or_else(in_url) {
            let start = start_of(bid, bid.price);
            emit(bid.auction.to_string(), format!(r#"{start},"channel":"{channel}","channelId":"{id}"}}"#));
        }
    }
}

pub fn url_directories(events: &Events, emit: Emit<'_>) {
    for bid @ Bid { channel, url, .. } in &events.bids {
        let folders = (1..=3).zip(url.split('/').skip(3)).map(|(depth, name)| format!(r#","dir{depth}":"{name}""#));
        let (start, folders) = (start_of(bid, bid.price), String::from_iter(folders));
        emit(bid.auction.to_string(), format!(r#"{start},"channel":"{channel}"{folders}}}"#));
    }
}

/// The bids whose windows close.
fn closed_bids(events: &Events) -> &[Bid] {
    &events.bids[..events.bids.partition_point(|bid| bid.date_time < events.open_from_ms)]
}

/// Each auction that had a bid while it was open, with the earliest of the highest.
fn sales(events: &Events) -> Vec<(&Auction, &Bid)> {
    let auctions: HashMap<_, _> = events.auctions.iter().map(|auction| (auction.id, auction)).collect();
    let mut winners = BTreeMap::new();
    for bid in closed_bids(events) {
        let auction = auctions[&bid.auction];
        if (auction.date_time..=auction.expires).contains(&bid.date_time) {
            let (_, winner) = winners.entry(auction.id).or_insert((auction, bid));
            if bid.price > winner.price {
                *winner = bid;
            }
        }
    }
    winners.into_values().collect()
}

#[derive(Default)]
struct Statistics {
    bids: [usize; 3],
    bidders: Distinct,
    auctions: Distinct,
}

#[derive(Default)]
struct Distinct {
    all: HashSet<usize>,
    by_band: [HashSet<usize>; 3],
}

impl Statistics {
    /// Counts the bid, and returns the fields of the update.
    fn with(&mut self, bid: &Bid) -> String {
        self.bids[band(bid)] += 1;
        let bids = banded("bids", "Bids", self.bids.iter().sum(), self.bids);
        let bidders = self.bidders.with(bid.bidder, band(bid), "bidders", "Bidders");
        format!("{bids},{bidders},{}", self.auctions.with(bid.auction, band(bid), "auctions", "Auctions"))
    }
}

impl Distinct {
    fn with(&mut self, id: usize, band: usize, name: &str, suffix: &str) -> String {
        self.all.insert(id);
        self.by_band[band].insert(id);
        banded(name, suffix, self.all.len(), self.by_band.each_ref().map(HashSet::len))
    }
}

fn band(bid: &Bid) -> usize {
    usize::from(bid.price >= 10_000) + usize::from(bid.price >= 1_000_000)
}

/// A count's field, and one for each band of price.
fn banded(name: &str, suffix: &str, all: usize, [low, middle, high]: [usize; 3]) -> String {
    format!(r#""{name}":{all},"low{suffix}":{low},"middle{suffix}":{middle},"high{suffix}":{high}"#)
}

fn euros(dollars: usize) -> String {
    format!("{}.{:03}", dollars * 908 / 1000, dollars * 908 % 1000)
}

fn utc(bid: &Bid) -> jiff::civil::DateTime {
    jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::from_millisecond(bid.date_time as i64).unwrap())
}

/// The three fields with which most results begin.
fn start_of(Bid { auction, bidder, .. }: &Bid, price: impl Display) -> String {
    format!(r#"{{"auction":{auction},"bidder":{bidder},"price":{price}"#)
}

fn short_bid(bid: &Bid, price: impl Display) -> String {
    format!(r#"{},"dateTime":{},"extra":"{}"}}"#, start_of(bid, price), bid.date_time, bid.extra)
}
