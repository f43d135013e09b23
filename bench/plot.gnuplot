# For plot.py, which defines $data with these columns: the kind (title, met or missed), the label,
# the speed, its target, and both as the table has them. `widest` is the longest label's length.

set encoding utf8
set datafile separator tab
stats $data using 3:4 nooutput
rows = STATS_records
left = 0.8 * (STATS_min_x < STATS_min_y ? STATS_min_x : STATS_min_y)
right = 1.25 * (STATS_max_x > STATS_max_y ? STATS_max_x : STATS_max_y)

labels = 6.3 * widest + 20
width = labels + 360 + 110
set terminal svg noenhanced size width, 20 * rows + 100 font "sans-serif,12" background "white"
set lmargin at screen labels / width
set rmargin at screen (labels + 360) / width
set border 1
set key above horizontal maxrows 1 samplen 2
set logscale x 2
set xrange [left:right]
set xtics 4 nomirror format "%g×"
set grid xtics
set xlabel "speed relative to the baseline; right is better"
set yrange [rows - 0.3:-0.7]
unset ytics

only(kind) = strcol(1) eq kind ? column(0) : NaN
except(kind) = strcol(1) ne kind ? column(0) : NaN
bar = "(1):(only(kind)):(1):3:($0 - 0.3):($0 + 0.3) with boxxyerror fill solid noborder"

plot for [kind in "met missed"] $data using @bar \
		linecolor rgb (kind eq "met" ? 0x3b82c4 : 0xe08a1e) title kind, \
	$data using 4:(except("title") - 0.45):(0):(0.9) with vectors nohead \
		linewidth 2 linecolor "black" title "target", \
	$data using (left):(only("title")):2 with labels right offset -1, 0 \
		font "sans-serif Bold,12" notitle, \
	$data using (left):(except("title")):2 with labels right offset -1, 0 notitle, \
	$data using (right):(except("title")):5 with labels left offset 1, 0 notitle
